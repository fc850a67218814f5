package service

import (
	"slices"
	"time"

	cns "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

// taskLifetime is how long vCenter remembers a finished task.
const taskLifetime = 10 * time.Minute

// task is a call that runs on after its reply.
type task struct {
	ref   types.ManagedObjectReference
	entry *sim.Call
	user  string
	// cns tasks have results that only the vsan API version can express.
	cns bool
	// told says that the caller got the task's reference, and so could wait for it.
	told bool
	// queued says that it waits for a move to end.
	queued bool
	move   *model.Move
	// expected is how long its move takes, if it reports progress.
	expected time.Duration

	started time.Time
	ended   *time.Time
	result  any
	fault   *model.Fault
}

// tasks are those that clients can read, and those that are running.
type tasks struct {
	byRef    map[types.ManagedObjectReference]*task
	byVM     map[string][]*task
	running  []*task
	finished []*task // oldest first
	// changed is closed when the waiting collectors should look again.
	changed chan struct{}
}

func newTasks() *tasks {
	return &tasks{
		byRef: map[types.ManagedObjectReference]*task{}, byVM: map[string][]*task{}, changed: make(chan struct{}),
	}
}

func (ts *tasks) announce() {
	close(ts.changed)
	ts.changed = make(chan struct{})
}

// runAsTask starts the call's task, and returns its reference.
func (c *call) runAsTask() (any, error) {
	var t *task
	var delay time.Duration
	var slow bool
	c.Locked(func() {
		t, delay = c.startTask(), c.TaskDelay
		t.queued = c.action != sim.LandLate && c.mustWait()
		slow = delay > 0 || t.queued || c.operation.cuts && c.SnapshotStagger > 0 || t.move != nil && c.World.Moves.Duration > 0
	})
	// Without a delay the task ends before the reply, so that a test needs no wait to see its effect.
	if c.action == sim.LandLate {
		c.Locked(func() { c.endTask(t, nil, c.ruleFault()) })
		go c.landLate()
	} else if c.action == sim.HoldTask || slow && !c.due(sim.After, sim.Hold) {
		go c.work(t, delay)
	} else {
		c.work(t, delay)
	}
	if err := c.interfere(sim.After); err != nil {
		return nil, err
	}
	c.Locked(func() { t.told = c.action != sim.Vanish })
	return t.ref, nil
}

func (c *call) startTask() *task {
	c.forgetOldTasks()
	c.reportOverlaps()
	t := &task{
		ref: taskRef(c.World.NewRef("task")), user: sim.SessionUser,
		entry: c.entry, cns: c.method.on == cnsManager, started: time.Now().UTC(), move: c.operation.move,
	}
	if t.move != nil {
		c.World.AskMove(t.move)
	}
	c.tasks.running = append(c.tasks.running, t)
	if c.action == sim.Vanish {
		c.rule.Fire()
		return t
	}
	c.tasks.byRef[t.ref] = t
	if vm := c.entry.VM; vm != "" {
		c.tasks.byVM[vm] = append(c.tasks.byVM[vm], t)
	}
	c.inventory.publish(t.ref, t.object)
	return t
}

// work takes a task from its start to its end.
func (c *call) work(t *task, delay time.Duration) {
	cancelled := model.Refuse("RequestCanceled", "", "The task was canceled.")
	time.Sleep(c.awaitTurn(t, delay))
	if c.due(sim.Before, sim.HoldTask) && !c.Park(c.rule) || c.due(sim.Before, sim.Vanish) {
		c.Locked(func() { c.endTask(t, nil, cancelled) })
		return
	}
	var result any
	var fault *model.Fault
	if !c.due(sim.After, sim.HoldTask) {
		c.whenDue(func() {
			result, fault = c.apply()
			c.endTask(t, result, fault)
		})
		return
	}
	c.whenDue(func() { result, fault = c.apply() })
	if !c.Park(c.rule) {
		result, fault = nil, cancelled
	}
	c.Locked(func() { c.endTask(t, result, fault) })
}

// whenDue runs the step in which the operation takes effect, under the lock.
func (c *call) whenDue(step func()) {
	if c.operation.cuts {
		c.InTurn(step)
	} else {
		c.Locked(step)
	}
}

// landLate runs the operation once its rule is released, although its task has failed by then.
func (c *call) landLate() {
	if c.Park(c.rule) {
		c.whenDue(func() { _, _ = c.operation.run() }) // nobody is left to tell
	}
}

// apply runs the operation, unless a rule fails it first, and returns the task's result or its error.
func (c *call) apply() (any, *model.Fault) {
	injects := c.action == sim.TaskError || c.action == sim.VolumeFault || c.action == sim.HoldTask && c.rule.Failed
	var result any
	var err error
	if !injects || c.rule.When == sim.After {
		result, err = c.operation.run()
	}
	if injects {
		result, err = nil, c.inject()
	}
	switch {
	case err == nil && c.method.onHost && c.World.Switches.HostLostAfterWork:
		return nil, model.Refuse("HostNotReachable", "", "Unable to communicate with the remote host.")
	case err == nil:
		return result, nil
	case c.method.style == asCNSTask && c.action != sim.TaskError:
		return failedBatch(c.entry.Volumes, err), nil
	}
	return nil, model.AsFault(err)
}

func (c *call) endTask(t *task, result any, fault *model.Fault) {
	now := time.Now().UTC()
	t.ended, t.result, t.fault = &now, result, fault
	t.entry.Outcome, t.entry.TaskMs = sim.OK, now.Sub(t.started).Milliseconds()
	if fault != nil {
		t.entry.Outcome = fault.Type
	} else if batch, isBatch := result.(cns.CnsVolumeOperationBatchResult); isBatch {
		t.entry.Outcome = batchOutcome(batch)
	}
	if t.move != nil {
		c.World.EndMove(t.move)
	}
	c.tasks.running = slices.DeleteFunc(c.tasks.running, func(other *task) bool { return other == t })
	c.tasks.finished = append(c.tasks.finished, t)
	c.tasks.announce()
}

func (c *call) forgetOldTasks() {
	for len(c.tasks.finished) > 0 && time.Since(*c.tasks.finished[0].ended) > taskLifetime {
		old := c.tasks.finished[0]
		c.tasks.finished[0], c.tasks.finished = nil, c.tasks.finished[1:]
		delete(c.tasks.byRef, old.ref)
		if vm := old.entry.VM; vm != "" {
			c.tasks.byVM[vm] = slices.DeleteFunc(c.tasks.byVM[vm], func(other *task) bool { return other == old })
		}
		c.inventory.withdraw(old.ref)
	}
}

// reportOverlaps finds running writes to this call's volumes that its sender could have waited for. One that
// another session started does not count by default: a restarted process cannot know of its predecessor's tasks.
func (c *call) reportOverlaps() {
	if !c.entry.Write || c.fromDriver {
		return
	}
	for _, other := range c.tasks.running {
		sameSender := other.entry.Session == c.session || c.World.Switches.OverlapAcrossSessions
		if !other.entry.Write || !other.told || !sameSender {
			continue
		}
		for _, volume := range c.entry.Volumes {
			if slices.Contains(other.entry.Volumes, volume) {
				c.Journal.Report(c.entry, model.Breached("S3", "%s began on volume %s while %s (call %d) was running",
					c.entry.Method, volume, other.entry.Method, other.entry.Seq))
			}
		}
	}
}
