package model

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestWritesAfterASnapshotGoToADeltaAndMergeBackWhenItIsDeleted(t *testing.T) {
	s := newScene(t, nil)
	s.attach()
	snapshot := s.snapshot()
	s.holds("first", 2)
	s.write("second")
	s.check(s.base.Read() == "first", "the write reached the frozen base")
	s.check(strings.HasSuffix(s.disk.Running().Path(), "-000001.vmdk"), "the delta is misnamed")
	s.refused(s.base.Write("third"), "FileLocked")

	s.ok(s.RemoveSnapshot(snapshot, false, true))
	s.holds("second", 1)
	s.check(s.disk.Running() == s.base, "the base's name did not survive")
}

func TestSkippedConsolidationIsReportedAndCanBeDoneLater(t *testing.T) {
	s := newScene(t, nil)
	s.attach()
	snapshot := s.snapshot()
	s.write("second")
	s.check(!s.vm.ConsolidationNeeded(), "a snapshot alone needs consolidation")
	s.ok(s.RemoveSnapshot(snapshot, false, false))
	s.holds("second", 2)
	s.check(s.vm.ConsolidationNeeded(), "the left-over delta is not reported")
	s.ok(s.Consolidate(s.vm))
	s.holds("second", 1)
}

func TestADiskThatASnapshotHoldsCannotBeRemovedByDefault(t *testing.T) {
	s := newScene(t, nil)
	s.attach()
	s.snapshot()
	s.refused(s.RemoveDisk(s.vm, s.disk), "GenericVmConfigFault")
}

func TestARemovedDisksDeltaIsMergedOnlyWithTheSwitchOrThroughItsVM(t *testing.T) {
	for _, merge := range []bool{true, false} {
		s := newScene(t, func(sw *Switches) { sw.RemoveHeldDisk, sw.MergeRemovedDelta = true, merge })
		s.attach()
		snapshot := s.snapshot()
		s.write("second")
		s.ok(s.RemoveDisk(s.vm, s.disk))
		s.check(len(s.disk.RetainedBy()) == 1, "the snapshot does not retain the disk")
		s.ok(s.RemoveSnapshot(snapshot, false, true))
		if !merge {
			s.ok(s.Consolidate(s.vm))
			s.holds("second", 2)
			s.attach()
			s.ok(s.Consolidate(s.vm))
		}
		s.holds("second", 1)
	}
}

func TestARevertDropsALaterDiskAndAnotherBringsItBack(t *testing.T) {
	s := newScene(t, nil)
	without := s.snapshot()
	s.attach()
	s.write("second")
	with := s.snapshot()
	s.write("discarded")

	s.ok(s.Revert(without))
	s.check(s.vm.DeviceOf(s.disk) == nil && !s.vm.On, "the VM kept the disk, or stayed on")
	s.holds("second", 1)

	s.ok(s.Revert(with))
	s.check(s.vm.DeviceOf(s.disk) != nil, "the disk did not come back")
	s.holds("second", 2)
}

func TestARevertLeavesADiskThatNoSnapshotHasAsALooseFileWithItsWrites(t *testing.T) {
	for _, keep := range []bool{true, false} {
		s := newScene(t, func(sw *Switches) { sw.RevertKeepsLaterDisk = keep })
		before := s.snapshot()
		s.attach()
		s.write("second")
		s.ok(s.Revert(before))
		s.holds("second", 1)
		s.check((s.vm.DeviceOf(s.disk) != nil) == keep, "the switch had no effect")
	}
}

func TestADeltaThatARevertAbandonedDoesNotStopTheBaseFromReturning(t *testing.T) {
	s := newScene(t, func(sw *Switches) { sw.RevertLeavesDelta = true })
	s.attach()
	snapshot := s.snapshot()
	s.write("discarded")
	s.ok(s.Revert(snapshot))
	s.holds("first", 3)
	s.ok(s.RemoveSnapshot(snapshot, false, true))
	s.ok(s.RemoveDisk(s.vm, s.disk))
	s.holds("first", 2)
	s.check(len(s.base.RegisterBreaches()) == 0, "registering the base counts as a breach")
}

func TestIndependentDisksAreLeftOutOfSnapshots(t *testing.T) {
	s := newScene(t, nil)
	s.ok(s.Reconfigure(s.vm, Change{Add: []Addition{{Path: s.base.Path(), Placement: Placement{DiskMode: "independent_persistent"}}}}))
	snapshot := s.snapshot()
	s.write("second")
	s.ok(s.Revert(snapshot))
	s.holds("second", 1)
	s.ok(s.RemoveDisk(s.vm, s.disk))
}

func TestARevertCannotCrossAnFCDSnapshot(t *testing.T) {
	s := newScene(t, nil)
	must(s.RegisterFile(s.base, volumeID, record))
	must(s.Attach(volumeID, s.vm, Placement{}))
	snapshot := s.snapshot()
	must(s.CreateVolumeSnapshot(volumeID, "", ""))
	s.refused(s.Revert(snapshot), "InvalidState")
}

func TestADeltaThatARevertLeftGoesStaleWhenLaterWritesAreMerged(t *testing.T) {
	s := newScene(t, func(sw *Switches) { sw.RevertLeavesDelta = true })
	s.attach()
	snapshot := s.snapshot()
	s.write("discarded")
	left := Change{Add: []Addition{{Path: s.disk.Running().Path()}}}
	s.ok(s.Revert(snapshot))
	s.write("second")
	s.ok(s.RemoveSnapshot(snapshot, false, true))
	s.ok(s.RemoveDisk(s.vm, s.disk))
	s.refused(s.Reconfigure(s.vm, left), "FileFault")

	s.Switches.AddsStaleDelta = true
	s.ok(s.Reconfigure(s.vm, left))
	s.refused(s.vm.PowerOn(), "FileFault")
	s.refused(s.Consolidate(s.vm), "FileFault")
	s.check(s.base.Read() == "second" && s.vm.ConsolidationNeeded(), "the stale delta was merged")
}

func TestANativeSnapshotLeavesTheBaseWritableAndMergesNothing(t *testing.T) {
	for _, showsParent := range []bool{true, false} {
		s := newScene(t, func(sw *Switches) { sw.NativeShowsParent = showsParent })
		s.ok(s.MoveStorage(s.vm, must(s.CreateDatastore("array", "VVOL"))))
		without := s.snapshot()
		s.attach()
		s.ok(s.MoveStorage(s.vm, s.vm.Home.Datastore))
		with := s.snapshot()
		image := with.frozenFile(s.disk)
		s.ok(s.base.Write("discarded"))
		s.check(s.disk.Running() == s.base && image.Read() == "first", "the VM left its base, or wrote to the snapshot")
		s.check((s.base.ShownParent() == image) == showsParent, "the switch had no effect")
		s.check(len(image.AttachBreaches(s.vm, "")) == 1, "attaching the snapshot's file is no breach")

		s.ok(s.Revert(without))
		s.holds("first", 2)
		s.check(len(s.base.RegisterBreaches()) == 1, "registering a retained disk is no breach")
		s.ok(s.Revert(with))
		s.write("second")
		s.ok(s.RemoveSnapshot(with, false, false))
		s.holds("second", 1)
		s.check(s.base.ShownParent() == nil && !s.vm.ConsolidationNeeded(), "something is left to merge")
	}
}

func TestPromotionMovesTheContentsAndLeavesTheOldBase(t *testing.T) {
	s := newScene(t, nil)
	s.attach()
	snapshot := s.snapshot()
	s.write("second")
	s.refused(s.Promote(s.vm, s.disk), "InvalidState")
	s.ok(s.RemoveSnapshot(snapshot, false, false))
	s.ok(s.Promote(s.vm, s.disk))
	s.holds("second", 2)
	s.check(s.disk.Running().Path() == "[datastore1] web/web_1.vmdk" && s.base.Read() == "first", "the files are not as promoted")
}

// A ledger that knows nothing of files says what the guest must read, now and after a revert to each snapshot.
func TestNoSequenceOfSnapshotOperationsLosesAWrite(t *testing.T) {
	for seed := range uint64(600) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := newScene(t, func(sw *Switches) {
				sw.RevertLeavesDelta, sw.NativeSnapshots, sw.NativeShowsParent = seed%2 == 0, seed >= 300, seed%3 == 0
			})
			s.attach()
			current, frozen := "first", map[*Snapshot]string{}
			for step := range 60 {
				action := random.IntN(7)
				if len(s.vm.Snapshots) == 0 {
					action %= 4
				}
				anySnapshot := func() *Snapshot { return s.vm.Snapshots[random.IntN(len(s.vm.Snapshots))] }
				switch action {
				case 0:
					current = fmt.Sprint("write-", step)
					s.write(current)
				case 1:
					frozen[s.snapshot()] = current
				case 2:
					s.ok(s.Consolidate(s.vm))
				case 3:
					s.ok(s.MoveStorage(s.vm, s.Datastores[step%2]))
				case 4:
					s.ok(s.RemoveSnapshot(anySnapshot(), step%4 == 0, step%3 != 0))
				default:
					target := anySnapshot()
					s.ok(s.Revert(target))
					current = frozen[target]
				}
				s.check(s.disk.Running().Read() == current, fmt.Sprint("a write was lost at step ", step))
				s.ok(s.vm.staleDelta())
				for _, snapshot := range s.vm.Snapshots {
					s.check(snapshot.frozenFile(s.disk).Read() == frozen[snapshot], fmt.Sprint("a snapshot changed at step ", step))
				}
			}
			s.ok(s.RemoveAllSnapshots(s.vm, true))
			s.ok(s.Consolidate(s.vm))
			s.check(s.disk.Running().ShownParent() == nil && s.disk.Running().Read() == current, "the chain did not merge into one file")
			s.check(s.Switches.RevertLeavesDelta || len(s.disk.Files) == 1, "files were left behind")
			s.check(s.base.liveDelta() == nil, "a stray delta still counts")
		})
	}
}
