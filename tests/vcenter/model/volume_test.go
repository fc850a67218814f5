package model

import (
	"fmt"
	"testing"
)

func TestTheIDSurvivesOnlyWhereTheSwitchesSay(t *testing.T) {
	for _, test := range []struct{ keep, keepOnCreate, viaRegisterDisk, survives bool }{
		{keep: true, keepOnCreate: true, survives: true},
		{keep: true},
		{keep: true, viaRegisterDisk: true, survives: true},
		{keepOnCreate: true},
		{keepOnCreate: true, viaRegisterDisk: true},
	} {
		s := newScene(t, func(sw *Switches) { sw.KeepID, sw.KeepIDOnCreate = test.keep, test.keepOnCreate })
		if test.viaRegisterDisk {
			s.ok(s.RegisterDisk(s.base, "pv", volumeID))
		}
		volume := must(s.RegisterFile(s.base, volumeID, record))
		s.check((volume.ID == volumeID) == test.survives, fmt.Sprintf("%+v gave the id %s", test, volume.ID))
		s.check(must(s.Disk(volumeID)) == s.disk, "the original id no longer finds the disk")

		_, err := s.RegisterFile(s.base, volumeID, record)
		s.refused(err, "CnsAlreadyRegisteredFault")
		s.check(AsFault(err).Subject == volume.ID, "the fault names another id")
	}
}

func TestRegisteringTheParentOfADeltaShowsAsALostWrite(t *testing.T) {
	s := newScene(t, func(sw *Switches) { sw.RemoveHeldDisk = true })
	s.attach()
	snapshot := s.snapshot()
	s.write("second")
	s.ok(s.RemoveDisk(s.vm, s.disk))
	s.ok(s.RemoveSnapshot(snapshot, false, true))
	must(s.RegisterFile(s.base, volumeID, record))
	s.holds("first", 2)
}

func TestAVolumeInUseStaysInCNS(t *testing.T) {
	for name, use := range map[string]func(scene){
		"attached":     func(s scene) { must(s.Attach(volumeID, s.vm, Placement{})) },
		"snapshotted":  func(s scene) { must(s.CreateVolumeSnapshot(volumeID, "", "")) },
		"tracked":      func(s scene) { s.disk.ChangeTracking = true },
		"linked clone": func(s scene) { s.disk.LinkedClone = true },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, nil)
			must(s.RegisterFile(s.base, volumeID, record))
			use(s)
			_, err := s.BeginUnregister(volumeID, true)
			s.refused(err, "InvalidState")
			s.check(s.Listed(volumeID) != nil && len(s.Pending) == 0, "the refusal left a trace")
		})
	}
}

func TestARepeatedFirstPhaseFollowsTheSwitch(t *testing.T) {
	s := newScene(t, nil)
	must(s.RegisterFile(s.base, volumeID, record))
	row := must(s.BeginUnregister(volumeID, true))
	_, err := s.BeginUnregister(volumeID, true)
	s.refused(err, "NotFound")
	s.Switches.RepeatUnregister = true
	s.check(must(s.BeginUnregister(volumeID, true)) == row && len(s.Pending) == 1, "the repeat gave another row")
}

func TestOnlyMultiWritersShareAVolume(t *testing.T) {
	s := newScene(t, nil)
	must(s.RegisterFile(s.base, volumeID, record))
	other := must(s.CreateVM(VMSpec{Name: "other"}))
	shared := Placement{DiskMode: "independent_persistent", Sharing: sharingMultiWriter}
	must(s.Attach(volumeID, s.vm, shared))
	_, err := s.Attach(volumeID, other, Placement{})
	s.refused(err, "ResourceInUse")
	must(s.Attach(volumeID, other, shared))
	s.refused(s.DeleteVolume(volumeID, false), "ResourceInUse")
}

func TestARestoreHoldsWhatWasWrittenBeforeTheSnapshot(t *testing.T) {
	s := newScene(t, nil)
	must(s.RegisterFile(s.base, volumeID, record))
	snapshot := must(s.CreateVolumeSnapshot(volumeID, "", ""))
	s.write("second")
	restored := must(s.Provision(VolumeSpec{Record: record, FromSnapshot: volumeID + "+" + snapshot.ID}))
	s.check(restored.Disk.Running().Read() == "first", "the restore has later contents")
	s.refused(s.DeleteVolume(volumeID, true), "ResourceInUse")
}

func TestPagesRepeatAndSkipAsTheSwitchesSayAndAlwaysEnd(t *testing.T) {
	const volumes = 55
	for _, test := range []struct{ repeat, skip bool }{{}, {repeat: true}, {skip: true}, {true, true}} {
		s := newScene(t, func(sw *Switches) { sw.PagesRepeat, sw.PagesSkip = test.repeat, test.skip })
		for range volumes {
			must(s.Provision(VolumeSpec{Record: record}))
		}
		read, distinct := 0, map[*Volume]bool{}
		for cursor := (Cursor{Limit: 10, Total: volumes}); cursor.Offset < cursor.Total; {
			var page []*Volume
			page, cursor = s.Query(Filter{}, cursor)
			for _, volume := range page {
				read, distinct[volume] = read+1, true
			}
		}
		s.check((read > len(distinct)) == test.repeat && (len(distinct) < volumes) == test.skip,
			fmt.Sprintf("%+v gave %d volumes, %d of them distinct", test, read, len(distinct)))
	}
}

func TestLateVisibilityHidesARegistrationFromOneQuery(t *testing.T) {
	s := newScene(t, func(sw *Switches) { sw.LateVisibility = true })
	must(s.RegisterFile(s.base, volumeID, record))
	byID := Filter{IDs: []string{volumeID}}
	s.check(len(s.Matching(byID)) == 0, "the first query found it")
	s.check(len(s.Matching(byID)) == 1, "the second query missed it")
}
