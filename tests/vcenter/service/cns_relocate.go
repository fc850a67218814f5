package service

import (
	"reflect"
	"time"

	cns "github.com/vmware/govmomi/cns/types"

	"volwarden.io/vcenter/model"
)

func relocateVolume(c *call, request *cns.CnsRelocateVolume) (operation, error) {
	sent, err := only("relocateSpecs", request.RelocateSpecs)
	if err != nil {
		return operation{}, err
	}
	spec := sent.GetCnsVolumeRelocateSpec()
	move := &model.Move{VolumeID: spec.VolumeId.Id, TargetRef: spec.Datastore.Value, PolicyID: policyOf(spec.Profile)}
	op := onVolume(move.VolumeID, func() error { return c.World.LandMove(move) })
	op.move = move
	volume := c.World.Listed(move.VolumeID)
	if volume != nil {
		for _, vm := range volume.Disk.AttachedTo() {
			op.vms, op.privileges = append(op.vms, vm.Ref), append(op.privileges, privilegesToMigrate(vm)...)
		}
	}
	switch {
	case spec.ServiceLocator != nil:
		return op, model.Refuse("InvalidRequest", "", "unexpected element <serviceLocator> in <relocateSpecs>")
	case reflect.Indirect(reflect.ValueOf(sent)).Type() != reflect.TypeFor[cns.CnsBlockVolumeRelocateSpec](),
		volume != nil && volume.Type != model.BlockVolume:
		return op, model.Invalid("relocateSpecs", "only a block volume can be relocated, with a CnsBlockVolumeRelocateSpec")
	case len(spec.Profile) > 1:
		return op, model.Invalid("profile", "a volume has at most one profile")
	case c.World.Switches.AlreadyThereInTask:
		return op, nil
	}
	return op, c.World.AlreadyThere(move)
}

// mustWait says whether the call's task is queued behind a move. A move that need not wait has begun.
func (c *call) mustWait() bool {
	if move := c.operation.move; move != nil {
		return move.Started.IsZero() && c.World.StartMove(move)
	}
	queues := c.operation.cuts || c.method.write && c.World.Switches.BusyQueues
	return queues && c.World.Locks(c.operation.volumes, c.operation.vms)
}

// awaitTurn returns, without the lock, when the task is no longer queued. It gives the time that a move then takes.
func (c *call) awaitTurn(t *task, delay time.Duration) time.Duration {
	c.Lock()
	defer c.Unlock()
	for t.queued {
		changed := c.tasks.changed
		if t.queued = c.mustWait(); t.queued {
			c.Unlock()
			<-changed
			c.Lock()
		}
	}
	if t.move == nil || t.move.Started.IsZero() {
		return delay
	}
	delay += c.World.Moves.Duration
	if c.World.Switches.MoveReportsProgress {
		t.expected = max(delay, 1)
	}
	return delay
}

// progress is how far a running move has got by the clock, or 0 for unset.
func (t *task) progress() int32 {
	if t.expected == 0 || t.ended != nil {
		return 0
	}
	return int32(min(99, 1+100*float64(time.Since(t.move.Started))/float64(t.expected)))
}
