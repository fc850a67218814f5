package model

import (
	"cmp"
	"slices"
	"time"
)

// How many moves vCenter runs at once. It queues the rest, and a second one on a VM.
const (
	movesPerHost      = 2
	movesPerDatastore = 8
)

// Move is one request to relocate a volume.
type Move struct {
	VolumeID  string
	TargetRef string
	// PolicyID is empty if the caller sent none.
	PolicyID string

	// From, To and VM are as they were when it got its turn.
	From, To *Datastore
	VM       *VM
	Started  time.Time
	Landed   bool
	Ended    bool

	disk *Disk
}

// Moves is the record and the pace of relocations.
type Moves struct {
	Log        []*Move
	MostAtOnce int
	MostQueued int
	// Duration is how long each takes, and Lag how long CNS then goes on showing the old place.
	Duration, Lag time.Duration

	running, queued []*Move
}

// State is queued, running, moved or failed.
func (m *Move) State() string {
	switch {
	case m.Ended && m.Landed:
		return "moved"
	case m.Ended:
		return "failed"
	case m.Started.IsZero():
		return "queued"
	}
	return "running"
}

// SnapshotMB is what the disk's FCD snapshots take together.
func (d *Disk) SnapshotMB() int64 {
	return int64(len(d.FCD.Snapshots)) * d.CapacityMB / 4
}

func (d *Disk) bytesToMove() int64 {
	return (d.CapacityMB + d.SnapshotMB()) << 20
}

// AlreadyThere is the fault of a move that has nothing to do, or nil.
func (w *World) AlreadyThere(m *Move) error {
	if volume := w.volumes[m.VolumeID]; volume != nil && volume.Disk.Running().Datastore.Ref == m.TargetRef {
		return Refuse("AlreadyExists", m.VolumeID, "volume %s is already on the datastore", m.VolumeID)
	}
	return nil
}

// checkMove makes only the checks without which no copy could work. The policy and the other hosts are the caller's concern.
func (w *World) checkMove(m *Move) (*Volume, *Datastore, error) {
	volume, err := w.blockVolume(m.VolumeID)
	if err != nil {
		return nil, nil, err
	}
	to, err := w.DatastoreAt(m.TargetRef)
	if err != nil {
		return nil, nil, Refuse("NotFound", m.TargetRef, "datastore %s was not found", m.TargetRef)
	}
	if other := volume.Disk.move; other != nil && other != m {
		return nil, nil, other.busy()
	}
	if obstacle := w.moveObstacle(volume.Disk, to); obstacle != nil {
		err = behindCNS(obstacle)
	}
	return volume, to, cmp.Or(w.AlreadyThere(m), err)
}

func (w *World) moveObstacle(disk *Disk, to *Datastore) *Fault {
	hosts, vms := w.Hosts, disk.AttachedTo()
	if len(vms) > 0 {
		hosts = []*Host{vms[0].Host}
	}
	canCopy := func(host *Host) bool { return disk.Running().Datastore.isWritableBy(host) && to.isWritableBy(host) }
	switch {
	case disk.FCD.RelocationDisabled:
		return Refuse("NotSupported", "", "relocation is disabled for the disk")
	case len(vms) > 1 || len(disk.RetainedBy()) > 0:
		return Refuse("InvalidState", "", "the disk is shared, or is part of a VM snapshot")
	case len(vms) > 0 && to.Type == "VVOL":
		return Refuse("NotSupported", "", "an attached disk cannot move to vVols")
	case len(vms) > 0 && len(disk.FCD.Snapshots) > 0 && !w.Switches.MoveAttachedSnapshots:
		return Refuse("NotSupported", "", "an attached disk that has snapshots cannot move")
	case len(vms) > 0 && vms[0].Disconnected:
		return Refuse("HostNotConnected", vms[0].Ref, "the host of VM %s is not connected", vms[0].Name)
	case to.MaintenanceMode == "inMaintenance" || !slices.ContainsFunc(hosts, canCopy):
		return Refuse("InaccessibleDatastore", to.Name, "no host can copy the disk to %s", to.Name)
	case disk.bytesToMove() > to.FreeBytes:
		return Refuse("NoDiskSpace", to.Name, "insufficient disk space on datastore %s", to.Name)
	}
	return nil
}

// AskMove records a move, which then needs StartMove.
func (w *World) AskMove(m *Move) {
	w.Moves.Log = append(w.Moves.Log, m)
}

// StartMove gives a move its turn, which locks its disk and its VM, or says that it must wait. A move that is bound
// to fail need not wait, and locks nothing.
func (w *World) StartMove(m *Move) (mustWait bool) {
	moves := &w.Moves
	moves.queued = slices.DeleteFunc(moves.queued, func(other *Move) bool { return other == m })
	volume, to, err := w.checkMove(m)
	if err == nil {
		m.disk, m.From, m.To, m.VM = volume.Disk, volume.Disk.Running().Datastore, to, nil
		if vms := m.disk.AttachedTo(); len(vms) > 0 {
			m.VM = vms[0]
		}
		mustWait = moves.exceedsLimits(m)
	} else {
		mustWait = w.Switches.BusyQueues && w.Locks([]string{m.VolumeID}, nil)
	}
	if mustWait {
		moves.queued = append(moves.queued, m)
		moves.MostQueued = max(moves.MostQueued, len(moves.queued))
	} else if err == nil {
		m.Started, m.disk.move = time.Now(), m
		if m.VM != nil {
			m.VM.move = m
		}
		moves.running = append(moves.running, m)
		moves.MostAtOnce = max(moves.MostAtOnce, len(moves.running))
	}
	return mustWait
}

func (moves *Moves) exceedsLimits(m *Move) bool {
	onHost, onDatastore := 0, map[*Datastore]int{}
	for _, other := range moves.running {
		onDatastore[other.From]++
		onDatastore[other.To]++
		if m.VM != nil && other.VM != nil && other.VM.Host == m.VM.Host {
			onHost++
		}
	}
	return m.VM != nil && m.VM.move != nil || onHost >= movesPerHost ||
		max(onDatastore[m.From], onDatastore[m.To]) >= movesPerDatastore
}

// LandMove puts the disk on the target. Its id, UUID, contents and snapshots go with it.
func (w *World) LandMove(m *Move) error {
	volume, to, err := w.checkMove(m)
	if err != nil {
		return err
	}
	disk := volume.Disk
	volume.oldPlace, volume.oldUntil = volume.ListedAt(), time.Now().Add(w.Moves.Lag)
	volume.isHeldBack = w.Switches.CNSLags
	from := disk.Running().Datastore
	from.FreeBytes = min(from.FreeBytes+disk.bytesToMove(), from.CapacityBytes)
	to.FreeBytes -= disk.bytesToMove()

	place := to.UniqueLocation("fcd")
	for _, vm := range disk.AttachedTo() {
		folder := folderName(vm.Name)
		place = to.numbered(to.namespace(folder)+"/"+folder, "_%d.vmdk")
		vm.touch()
	}
	for _, file := range slices.Backward(disk.Running().Chain()) {
		file.unlink()
		file.link(place)
		place = file.Sibling()
	}

	policyID := m.PolicyID
	if policyID == "" || w.Switches.MoveIgnoresPolicy {
		policyID = to.defaultPolicy()
	}
	w.SetPolicy(disk, policyID)
	disk.FCD.KeepAfterDeleteVM = disk.FCD.KeepAfterDeleteVM && !w.Switches.MoveDropsKeepFlag
	m.From, m.To, m.Landed = from, to, true
	return nil
}

// EndMove unlocks what the move has locked.
func (w *World) EndMove(m *Move) {
	if m.State() == "running" {
		m.disk.move = nil
		if m.VM != nil {
			m.VM.move = nil
		}
		w.Moves.running = slices.DeleteFunc(w.Moves.running, func(other *Move) bool { return other == m })
	}
	m.Ended = true
}

// Locks says whether a running move has one of these volumes or VMs, or the VM of one of these volumes.
func (w *World) Locks(volumeIDs, vmRefs []string) bool {
	return slices.ContainsFunc(w.Moves.running, func(m *Move) bool {
		return m.VM != nil && slices.Contains(vmRefs, m.VM.Ref) ||
			slices.ContainsFunc(volumeIDs, func(id string) bool { return m.locks(w.fcds[id]) })
	})
}

func (m *Move) locks(disk *Disk) bool {
	return disk == m.disk || m.VM != nil && m.VM.DeviceOf(disk) != nil
}

// unlocked refuses a change to a disk that a move has locked.
func (w *World) unlocked(disk *Disk) error {
	if m := find(w.Moves.running, func(m *Move) bool { return m.locks(disk) }); m != nil {
		return m.busy()
	}
	return nil
}

func (m *Move) busy() *Fault {
	return behindCNS(Refuse("TaskInProgress", "", "volume %s is being relocated", m.VolumeID))
}

// ListedAt is where CNS says that the volume is, which after a move may be where it was.
func (v *Volume) ListedAt() Location {
	if v.isHeldBack || time.Now().Before(v.oldUntil) {
		return v.oldPlace
	}
	return v.Disk.Running().Location
}

// SetSwitches changes the switches. CNS catches up with the moves when it is told to lag no more.
func (w *World) SetSwitches(switches Switches) {
	if w.Switches.CNSLags && !switches.CNSLags {
		for _, volume := range w.Volumes {
			volume.isHeldBack = false
		}
	}
	w.Switches = switches
}
