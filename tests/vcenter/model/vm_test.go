package model

import (
	"strings"
	"testing"
)

func TestDestroyDeletesPlainDisksAndKeepsProtectedFCDs(t *testing.T) {
	s := newScene(t, nil)
	s.attach()
	protected := must(s.Provision(VolumeSpec{Record: record}))
	unprotected := must(s.Provision(VolumeSpec{Record: record}))
	unprotected.Disk.FCD.KeepAfterDeleteVM = false
	must(s.Attach(protected.ID, s.vm, Placement{}))
	must(s.Attach(unprotected.ID, s.vm, Placement{}))
	s.snapshot()
	s.ok(protected.Disk.Running().Write("kept"))

	s.ok(s.Destroy(s.vm))
	s.check(s.disk.Lost() && unprotected.Disk.Lost(), "a disk without keepAfterDeleteVm survived")
	s.check(protected.Disk.Running().Read() == "kept" && len(protected.Disk.Files) == 1, "the protected disk is not whole")
	s.check(s.Listed(unprotected.ID) != nil, "CNS noticed that the disk is gone")
	s.refused(s.DeleteVolume(unprotected.ID, false), "NotFound")
}

func TestDestroyDeletesADiskThatOnlyASnapshotHas(t *testing.T) {
	s := newScene(t, func(sw *Switches) { sw.RemoveHeldDisk = true })
	s.attach()
	s.snapshot()
	s.ok(s.RemoveDisk(s.vm, s.disk))
	s.ok(s.Destroy(s.vm))
	s.check(s.disk.Lost(), "the retained disk survived")
}

func TestAStorageMoveRenamesEveryFileAndKeepsTheContents(t *testing.T) {
	s := newScene(t, nil)
	s.attach()
	s.snapshot()
	s.write("second")
	oldPath, uuid := s.base.Path(), s.disk.UUID
	s.ok(s.MoveStorage(s.vm, s.Datastores[1]))
	s.holds("second", 2)
	for _, file := range s.disk.Files {
		s.check(strings.HasPrefix(file.Path(), "[datastore2] web/web_"), file.Path()+" did not move")
	}
	_, err := s.File(oldPath)
	s.refused(err, "FileNotFound")
	s.check(s.disk.UUID == uuid, "the UUID changed")
}

func TestAReconfigureIsAppliedWholeOrNotAtAll(t *testing.T) {
	s := newScene(t, nil)
	slot := func(controller, unit int32) Placement {
		return Placement{ControllerKey: &controller, UnitNumber: &unit}
	}
	other := must(s.Provision(VolumeSpec{Record: record})).Disk.Running().Path()
	version := s.vm.ChangeVersion()
	for fault, additions := range map[string][]Addition{
		"FileNotFound":         {{Path: "[datastore1] nothing.vmdk"}},
		"InvalidDatastorePath": {{Path: "/data/app"}},
		"InvalidDeviceSpec": {
			{Path: s.base.Path()},
			{Path: other, Placement: slot(1000, 0)},
			{Path: other, Placement: slot(1000, 7)},
			{Path: other, Placement: slot(1004, 1)},
			{Path: other, Placement: Placement{DiskMode: "Persistent"}},
		},
	} {
		for _, bad := range additions {
			s.refused(s.Reconfigure(s.vm, Change{Add: []Addition{{Path: s.base.Path()}, bad}}), fault)
		}
	}
	s.check(len(s.vm.Devices) == 1 && s.vm.ChangeVersion() == version, "a refused change left a trace")
}

func TestEveryChangeMakesTheChangeVersionStale(t *testing.T) {
	s := newScene(t, nil)
	for _, change := range []func(){
		func() { s.ok(s.Reconfigure(s.vm, Change{Version: s.vm.ChangeVersion()})) },
		func() { s.snapshot() },
		func() { s.ok(s.Revert(s.vm.Current)) },
		func() { s.ok(s.RemoveAllSnapshots(s.vm, true)) },
		func() { s.ok(s.MoveStorage(s.vm, s.Datastores[1])) },
	} {
		stale := s.vm.ChangeVersion()
		change()
		s.refused(s.Reconfigure(s.vm, Change{Version: stale}), "ConcurrentAccess")
	}
}

func TestWithoutHotRemovalTheVMMustBeOff(t *testing.T) {
	s := newScene(t, func(sw *Switches) { sw.HotRemove = false })
	s.attach()
	s.refused(s.RemoveDisk(s.vm, s.disk), "InvalidPowerState")
	s.ok(s.vm.PowerOff())
	s.ok(s.RemoveDisk(s.vm, s.disk))
}

func TestADiskKeepsTheTrackingThatItPicksUpFromAVM(t *testing.T) {
	s := newScene(t, nil)
	s.vm.TrackChanges(true)
	s.attach()
	s.ok(s.RemoveDisk(s.vm, s.disk))
	must(s.RegisterFile(s.base, volumeID, record))
	_, err := s.Attach(volumeID, must(s.CreateVM(VMSpec{Name: "untracked"})), Placement{})
	s.refused(err, "CnsFault")
	must(s.Attach(volumeID, s.vm, Placement{}))
	s.vm.TrackChanges(false)
	s.check(!s.disk.ChangeTracking, "turning the VM's tracking off left the disk's on")
}

func TestAVsanFolderHasTwoNamesAndRepliesGiveItsUUID(t *testing.T) {
	s := newScene(t, nil)
	const friendly = "[vsanDatastore] kubevols/a.vmdk"
	file := s.CreateDisk(must(s.Vacant(friendly)), 1, "").Running()
	s.check(!strings.Contains(file.Path(), "kubevols"), "the file is known by its friendly name")
	s.check(must(s.File(friendly)) == file && must(s.File(file.Path())) == file, "a name does not lead to the file")
	s.check(len(must(s.Folder(must(s.Locate("[vsanDatastore] kubevols"))))) == 1, "the folder does not list the file")
	_, err := s.Vacant(friendly)
	s.refused(err, "FileAlreadyExists")
}
