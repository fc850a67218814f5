package sim

import "time"

// OtherTask is a task of another client. It shows among vCenter's tasks, and changes nothing.
type OtherTask struct {
	Ref     string
	Method  string
	User    string
	VM      string
	Started time.Time
	// Ends is zero while nobody has said when.
	Ends time.Time
}

// Ended says when the task ended, or is nil while it runs.
func (t *OtherTask) Ended(now time.Time) *time.Time {
	if t.Ends.IsZero() || t.Ends.After(now) {
		return nil
	}
	ended := t.Ends
	return &ended
}
