package sim

import (
	"cmp"
	"slices"
	"strconv"

	"volwarden.io/vcenter/model"
)

// Action is what a rule does to a call.
type Action string

// The actions. README.md explains each.
const (
	SOAPFault   Action = "soap-fault"
	HTTP503     Action = "http-503"
	TaskError   Action = "task-error"
	VolumeFault Action = "volume-fault"
	Drop        Action = "drop"
	Vanish      Action = "vanish"
	Hold        Action = "hold"
	HoldTask    Action = "hold-task"
	LandLate    Action = "land-late"
)

var actions = []Action{SOAPFault, HTTP503, TaskError, VolumeFault, Drop, Vanish, Hold, HoldTask, LandLate}

// Moment says whether a rule acts before a call takes effect or after.
type Moment string

// The moments.
const (
	Before Moment = "before"
	After  Moment = "after"
)

// AnyWrite, as a rule's method, matches every write.
const AnyWrite = "write"

const forever = -1

// RuleSpec is a fault or a gate, as a test asks for it.
type RuleSpec struct {
	Method string      `json:"method"`
	Volume string      `json:"volume"`
	VM     string      `json:"vm"`
	Skip   int         `json:"skip"`
	Count  int         `json:"count"`
	When   Moment      `json:"when"`
	Do     Action      `json:"do"`
	Fault  model.Fault `json:"fault"`
}

// Rule is a RuleSpec in force.
type Rule struct {
	RuleSpec
	ID      int `json:"id"`
	Matched int `json:"matched"`
	Fired   int `json:"fired"`
	Parked  int `json:"parked"`

	// Failed says that the tasks which the rule held are to end in its fault.
	Failed bool `json:"-"`

	claimed int
	dropped bool
	removed chan struct{}
	changed chan struct{}
}

// Rules are the rules in force, oldest first.
type Rules struct {
	Active []*Rule
	lastID int
}

// Add puts a rule in force.
func (r *Rules) Add(spec RuleSpec) (*Rule, error) {
	spec.Count = cmp.Or(spec.Count, 1)
	spec.When = cmp.Or(spec.When, Before)
	spec.Do = cmp.Or(spec.Do, SOAPFault)
	switch {
	case spec.When != Before && spec.When != After:
		return nil, model.Invalid("when", "when is before or after, not %q", spec.When)
	case !slices.Contains(actions, spec.Do):
		return nil, model.Invalid("do", "do is one of %v, not %q", actions, spec.Do)
	case spec.Do == LandLate && spec.When == After:
		return nil, model.Invalid("when", "a call that is to land late cannot have been applied")
	case spec.Skip < 0 || spec.Count < forever:
		return nil, model.Invalid("count", "skip and count cannot be negative, except that a count of -1 is for ever")
	}
	r.lastID++
	rule := &Rule{RuleSpec: spec, ID: r.lastID, removed: make(chan struct{}), changed: make(chan struct{})}
	r.Active = append(r.Active, rule)
	return rule, nil
}

// Get finds a rule in force.
func (r *Rules) Get(id int) (*Rule, error) {
	if i := slices.IndexFunc(r.Active, func(rule *Rule) bool { return rule.ID == id }); i >= 0 {
		return r.Active[i], nil
	}
	return nil, model.Refuse("NotFound", strconv.Itoa(id), "there is no rule %d", id)
}

// Remove ends a rule. Whatever it has parked goes on, or with drop does not.
func (r *Rules) Remove(rule *Rule, drop bool) {
	r.Active = slices.DeleteFunc(r.Active, func(other *Rule) bool { return other == rule })
	rule.dropped = drop
	close(rule.removed)
	rule.notify()
}

// Fail ends a rule, and the tasks that it holds end in the fault without having taken effect.
func (r *Rules) Fail(rule *Rule, fault model.Fault) error {
	if rule.Do != HoldTask || rule.When != Before {
		return model.Invalid("id", "rule %d does not hold tasks before their effect", rule.ID)
	}
	rule.Fault, rule.Failed = fault, true
	r.Remove(rule, false)
	return nil
}

// Claim returns the first rule that acts on the call, or nil. Each matching rule counts it towards its skip.
func (r *Rules) Claim(call *Call) *Rule {
	var first *Rule
	for _, rule := range r.Active {
		if !rule.matches(call) {
			continue
		}
		rule.Matched++
		if first == nil && rule.Matched > rule.Skip && (rule.Count == forever || rule.claimed < rule.Count) {
			rule.claimed++
			first = rule
		}
	}
	return first
}

func (r *Rule) matches(call *Call) bool {
	return (r.Method == "" || r.Method == call.Method || r.Method == AnyWrite && call.Write) &&
		(r.Volume == "" || slices.Contains(call.Volumes, r.Volume)) &&
		(r.VM == "" || slices.Contains(call.VMs, r.VM))
}

// Fire notes that the rule has acted.
func (r *Rule) Fire() {
	r.Fired++
	r.notify()
}

// Changed is closed when the rule next fires or is removed.
func (r *Rule) Changed() <-chan struct{} {
	return r.changed
}

func (r *Rule) notify() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// Park waits, without the lock, until the rule is removed. It says whether the caller may go on.
func (s *State) Park(rule *Rule) (released bool) {
	s.Locked(func() {
		rule.Parked++
		rule.Fire()
	})
	<-rule.removed
	s.Locked(func() { rule.Parked-- })
	return !rule.dropped
}
