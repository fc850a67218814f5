package model

import (
	"fmt"
	"slices"
)

// Switches choose among the behaviours that VMware's documents leave open. README.md explains each.
type Switches struct {
	KeepID                  bool `json:"keepId"`
	KeepIDOnCreate          bool `json:"keepIdOnCreate"`
	LateVisibility          bool `json:"lateVisibility"`
	RepeatUnregister        bool `json:"repeatUnregister"`
	UnregisterInUse         bool `json:"unregisterInUse"`
	UnregisterReportsUUID   bool `json:"unregisterReportsUuid"`
	ForgetAttached          bool `json:"forgetAttached"`
	BatchAttach             bool `json:"batchAttach"`
	HotRemove               bool `json:"hotRemove"`
	RemoveHeldDisk          bool `json:"removeHeldDisk"`
	MergeRemovedDelta       bool `json:"mergeRemovedDelta"`
	RevertKeepsLaterDisk    bool `json:"revertKeepsLaterDisk"`
	RevertLeavesDelta       bool `json:"revertLeavesDelta"`
	SESparseDeltas          bool `json:"seSparseDeltas"`
	MoveChangesUUID         bool `json:"moveChangesUuid"`
	IgnoreChangeVersion     bool `json:"ignoreChangeVersion"`
	PagesRepeat             bool `json:"pagesRepeat"`
	PagesSkip               bool `json:"pagesSkip"`
	SnapshotIDSupported     bool `json:"snapshotIdSupported"`
	ListUnrecordedSnapshots bool `json:"listUnrecordedSnapshots"`
	MethodNotFound          bool `json:"methodNotFound"`
	OverlapAcrossSessions   bool `json:"overlapAcrossSessions"`
	AddsStaleDelta          bool `json:"addsStaleDelta"`
	NativeSnapshots         bool `json:"nativeSnapshots"`
	NativeShowsParent       bool `json:"nativeShowsParent"`
	RegisterIgnoresPolicy   bool `json:"registerIgnoresPolicy"`
	PlusIsLiteral           bool `json:"plusIsLiteral"`
	RefuseNewSelections     bool `json:"refuseNewSelections"`
	IgnoreNewSelections     bool `json:"ignoreNewSelections"`
	ShortPageByID           bool `json:"shortPageById"`
	HostLostAfterWork       bool `json:"hostLostAfterWork"`
	FlagsNeedDetach         bool `json:"flagsNeedDetach"`
	StaleCatalog            bool `json:"staleCatalog"`
	CNSLags                 bool `json:"cnsLags"`
	BusyQueues              bool `json:"busyQueues"`
	AlreadyThereInTask      bool `json:"alreadyThereInTask"`
	MoveDropsKeepFlag       bool `json:"moveDropsKeepFlag"`
	MoveIgnoresPolicy       bool `json:"moveIgnoresPolicy"`
	MoveReportsProgress     bool `json:"moveReportsProgress"`
	MoveAttachedSnapshots   bool `json:"moveAttachedSnapshots"`
	MoveHidesDisk           bool `json:"moveHidesDisk"`
	MoveShowsEarly          bool `json:"moveShowsEarly"`
	SnapshotSizeUnknown     bool `json:"snapshotSizeUnknown"`
}

// Profile is a vCenter release.
type Profile struct {
	Name        string
	Version     string
	Build       string
	APIVersion  string
	VsanVersion string
}

var profiles = []Profile{
	{Name: "9.2", Version: "9.2.0", Build: "92000001", APIVersion: "9.2.0.0", VsanVersion: "9.2.0.0"},
	{Name: "9.1", Version: "9.1.0", Build: "91000001", APIVersion: "9.1.0.0", VsanVersion: "9.1.0.0"},
	{Name: "8.0", Version: "8.0.3", Build: "80300001", APIVersion: "8.0.3.0", VsanVersion: "8.0.0.4"},
}

// ProfileNamed finds a profile.
func ProfileNamed(name string) (Profile, error) {
	i := slices.IndexFunc(profiles, func(p Profile) bool { return p.Name == name })
	if i < 0 {
		return Profile{}, fmt.Errorf("there is no profile %q: use 9.2, 9.1 or 8.0", name)
	}
	return profiles[i], nil
}

// Has says whether something that came with the given API version exists. Every part of a version is one digit,
// so they compare as text.
func (p Profile) Has(since string) bool {
	return p.APIVersion >= since
}

// Defaults are the likeliest behaviour of the release.
func (p Profile) Defaults() Switches {
	return Switches{
		KeepID:              true,
		KeepIDOnCreate:      p.Has("9.2"),
		BatchAttach:         p.Has("9.1"),
		HotRemove:           true,
		MoveReportsProgress: true,
		SnapshotIDSupported: p.Has("9.1"),
	}
}
