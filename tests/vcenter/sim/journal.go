package sim

import "volwarden.io/vcenter/model"

// The outcomes of a call, besides the type of a fault.
const (
	Running     = "running"
	OK          = "ok"
	Dropped     = "dropped"
	Unavailable = "http-503"
)

// Journal is the record of every SOAP call, and of the breaches that they made.
type Journal struct {
	Calls    []*Call
	Breaches []Breach
}

// Call is one SOAP request.
type Call struct {
	Seq     int      `json:"seq"`
	Method  string   `json:"method"`
	Volumes []string `json:"volumes"`
	VM      string   `json:"vm"`
	Write   bool     `json:"write"`
	Outcome string   `json:"outcome"`
	Session string   `json:"session"`
	// TaskMs is how long its task ran, once that has ended.
	TaskMs int64 `json:"taskMs"`
	// VMs are all that the call concerns; VM is the first.
	VMs []string `json:"-"`
}

// Breach is a breach, with the call that made it.
type Breach struct {
	model.Breach
	Seq int `json:"seq"`
}

// Counts sums up the calls.
type Counts struct {
	Total    int            `json:"total"`
	Writes   int            `json:"writes"`
	ByMethod map[string]int `json:"byMethod"`
	LastSeq  int            `json:"lastSeq"`
}

// Record adds a call that has just arrived. Sequence numbers start at 1.
func (j *Journal) Record(call Call) *Call {
	call.Seq, call.Outcome = len(j.Calls)+1, Running
	if call.Volumes == nil {
		call.Volumes = []string{}
	}
	if len(call.VMs) > 0 {
		call.VM = call.VMs[0]
	}
	j.Calls = append(j.Calls, &call)
	return &call
}

// Report adds breaches that a call made.
func (j *Journal) Report(call *Call, breaches ...model.Breach) {
	for _, breach := range breaches {
		j.Breaches = append(j.Breaches, Breach{breach, call.Seq})
	}
}

// ReportUncalled adds breaches that no SOAP call made. They get the number of the call before them.
func (j *Journal) ReportUncalled(breaches ...model.Breach) {
	j.Report(&Call{Seq: len(j.Calls)}, breaches...)
}

// Counts sums up the calls so far.
func (j *Journal) Counts() Counts {
	counts := Counts{Total: len(j.Calls), LastSeq: len(j.Calls), ByMethod: map[string]int{}}
	for _, call := range j.Calls {
		counts.ByMethod[call.Method]++
		if call.Write {
			counts.Writes++
		}
	}
	return counts
}

// Outcome names how a call that returned err ended.
func Outcome(err error) string {
	if err == nil {
		return OK
	}
	return model.AsFault(err).Type
}
