package model

import (
	"slices"
	"time"

	"github.com/google/uuid"
)

// FCD is a disk's entry in the First Class Disk catalogue. A file share is kept as one too, but only CNS sees it.
type FCD struct {
	ID                 string
	Name               string
	Created            time.Time
	KeepAfterDeleteVM  bool
	RelocationDisabled bool
	Share              bool
	PolicyID           string
	Snapshots          []*VolumeSnapshot
}

// VolumeSnapshot is an FCD snapshot, which CNS lists if it has recorded it.
type VolumeSnapshot struct {
	ID          string    `json:"id"`
	Description string    `json:"description"`
	Created     time.Time `json:"createTime"`
	Token       string    `json:"token"`
	Recorded    bool      `json:"recorded"`

	image image
}

const maxVolumeSnapshots = 32

var controlFlags = []string{"keepAfterDeleteVm", "disableRelocation", "enableChangedBlockTracking"}

// FCD finds a First Class Disk on the datastore with the given reference.
func (w *World) FCD(id, datastoreRef string) (*Disk, error) {
	datastore, err := w.DatastoreAt(datastoreRef)
	if err != nil {
		return nil, err
	}
	disk := w.fcds[id]
	if disk == nil || !w.isFCDOn(disk, datastore) || disk.Lost() {
		return nil, Refuse("NotFound", id, "%s has no First Class Disk %s", datastoreRef, id)
	}
	return disk, nil
}

// Catalog lists the ids of a datastore's First Class Disks, whether or not CNS knows them.
func (w *World) Catalog(datastoreRef string) ([]string, error) {
	datastore, err := w.DatastoreAt(datastoreRef)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, disk := range w.Disks {
		if w.isFCDOn(disk, datastore) && (w.Switches.StaleCatalog || !disk.Lost()) {
			ids = append(ids, disk.FCD.ID)
		}
	}
	return ids, nil
}

// DatastoreAt finds a datastore by its reference.
func (w *World) DatastoreAt(ref string) (*Datastore, error) {
	if datastore := find(w.Datastores, func(d *Datastore) bool { return d.Ref == ref }); datastore != nil {
		return datastore, nil
	}
	return nil, NoSuchObject("Datastore", ref)
}

func (w *World) isFCDOn(d *Disk, datastore *Datastore) bool {
	isThere := d.Running().Datastore == datastore
	if m := d.move; m != nil && !m.Landed {
		isThere = isThere && !w.Switches.MoveHidesDisk || m.To == datastore && w.Switches.MoveShowsEarly
	}
	return d.FCD != nil && !d.FCD.Share && isThere && !datastore.Inaccessible()
}

// SetControlFlags turns these flags of an FCD on, and leaves the others.
func (w *World) SetControlFlags(disk *Disk, flags []string) error {
	if err := checkControlFlags(flags); err != nil {
		return err
	}
	if holder := disk.holder(); holder != "" && w.Switches.FlagsNeedDetach {
		return Refuse("InvalidState", disk.FCD.ID, "disk %s is in use by %s", disk.FCD.ID, holder)
	}
	disk.FCD.KeepAfterDeleteVM = disk.FCD.KeepAfterDeleteVM || slices.Contains(flags, "keepAfterDeleteVm")
	disk.FCD.RelocationDisabled = disk.FCD.RelocationDisabled || slices.Contains(flags, "disableRelocation")
	disk.ChangeTracking = disk.ChangeTracking || slices.Contains(flags, "enableChangedBlockTracking")
	return nil
}

// ClearControlFlags turns these flags of an FCD off, and leaves the others.
func (d *Disk) ClearControlFlags(flags []string) error {
	if err := checkControlFlags(flags); err != nil {
		return err
	}
	d.FCD.KeepAfterDeleteVM = d.FCD.KeepAfterDeleteVM && !slices.Contains(flags, "keepAfterDeleteVm")
	d.FCD.RelocationDisabled = d.FCD.RelocationDisabled && !slices.Contains(flags, "disableRelocation")
	d.ChangeTracking = d.ChangeTracking && !slices.Contains(flags, "enableChangedBlockTracking")
	return nil
}

func checkControlFlags(flags []string) error {
	for _, flag := range flags {
		if !slices.Contains(controlFlags, flag) {
			return Invalid("controlFlags", "a control flag is one of %q, not %q", controlFlags, flag)
		}
	}
	return nil
}

// DeleteFCD deletes a First Class Disk with its files. CNS is not told.
func (w *World) DeleteFCD(disk *Disk) error {
	if holder := disk.holder(); holder != "" {
		return Refuse("InvalidState", disk.FCD.ID, "disk %s is in use by %s", disk.FCD.ID, holder)
	}
	disk.DeleteFiles()
	if w.volumes[disk.FCD.ID] == nil {
		w.dropFCD(disk)
	}
	return nil
}

// RegisterDisk makes an FCD of a plain file, under wantedID if one is given and the server honours it.
func (w *World) RegisterDisk(file *File, name, wantedID string) error {
	if fcd := file.Disk.FCD; fcd != nil {
		return Refuse("AlreadyExists", fcd.ID, "%s is already First Class Disk %s", file.Path(), fcd.ID)
	}
	if err := file.missing(); err != nil {
		return err
	}
	if wantedID == "" || !w.Switches.KeepID {
		wantedID = uuid.NewString()
	}
	if w.fcds[wantedID] != nil {
		return Refuse("AlreadyExists", wantedID, "another disk has the id %s", wantedID)
	}
	file.Disk.lastRan = file
	w.addFCD(file.Disk, wantedID, name)
	return nil
}

func (w *World) addFCD(disk *Disk, id, name string) {
	disk.FCD = &FCD{ID: id, Name: name, Created: time.Now()}
	if disk.OriginalID == "" {
		disk.OriginalID = id
	}
	w.fcds[id], w.disksByID[id] = disk, disk
}

func (w *World) dropFCD(disk *Disk) {
	delete(w.fcds, disk.FCD.ID)
	disk.FCD = nil
}

// SetPolicy gives an FCD a storage policy, or none.
func (w *World) SetPolicy(disk *Disk, policyID string) {
	disk.FCD.PolicyID = policyID
	if volume := w.volumes[disk.FCD.ID]; volume != nil {
		volume.PolicyID = policyID
	}
	for _, vm := range disk.AttachedTo() {
		vm.DeviceOf(disk).PolicyID = policyID
	}
}

// FCDID is the disk's id in the catalogue, or empty for a plain disk.
func (d *Disk) FCDID() string {
	if d.FCD == nil {
		return ""
	}
	return d.FCD.ID
}

// Snapshot finds a snapshot by id, or returns nil.
func (f *FCD) Snapshot(id string) *VolumeSnapshot {
	return find(f.Snapshots, func(s *VolumeSnapshot) bool { return s.ID == id })
}

// DeleteSnapshot removes a snapshot, whether or not CNS has recorded it.
func (f *FCD) DeleteSnapshot(id string) error {
	if f.Snapshot(id) == nil {
		return Refuse("NotFound", f.ID, "volume %s has no snapshot %s", f.ID, id)
	}
	f.Snapshot(id).image.remove()
	f.Snapshots = slices.DeleteFunc(f.Snapshots, func(s *VolumeSnapshot) bool { return s.ID == id })
	return nil
}

func (f *FCD) snapshottedAfter(moment time.Time) bool {
	return slices.ContainsFunc(f.Snapshots, func(s *VolumeSnapshot) bool { return s.Created.After(moment) })
}

// CreateVolumeSnapshot cuts a CNS snapshot, under wantedID if one is given.
func (w *World) CreateVolumeSnapshot(volumeID, description, wantedID string) (*VolumeSnapshot, error) {
	volume, err := w.blockVolume(volumeID)
	if err != nil {
		return nil, err
	}
	fcd := volume.Disk.FCD
	switch existing := fcd.Snapshot(wantedID); {
	case wantedID != "" && !w.Switches.SnapshotIDSupported:
		return nil, behindCNS(Refuse("NotSupported", "", "the caller cannot choose a snapshot's id"))
	case existing != nil && !existing.Recorded:
		fault := Refuse("CnsSnapshotCreatedFault", volumeID, "snapshot %s exists, but CNS could not record it", wantedID)
		fault.Snapshot = wantedID
		return nil, fault
	case existing != nil:
		return existing, nil
	case len(fcd.Snapshots) >= maxVolumeSnapshots:
		return nil, behindCNS(Refuse("TooManySnapshotLevels", "", "volume %s has too many snapshots", volumeID))
	case wantedID == "":
		wantedID = uuid.NewString()
	}
	snapshot := &VolumeSnapshot{
		ID: wantedID, Description: description, Created: time.Now().UTC(),
		Token: volume.Disk.Running().Read(), Recorded: true,
	}
	if snapshot.image, err = w.Images.duplicate(volume.Disk.image); err != nil {
		return nil, err
	}
	fcd.Snapshots = append(fcd.Snapshots, snapshot)
	return snapshot, nil
}

// DeleteVolumeSnapshot removes a snapshot that CNS knows.
func (w *World) DeleteVolumeSnapshot(volumeID, snapshotID string) error {
	volume, err := w.blockVolume(volumeID)
	if err != nil {
		return err
	}
	if find(w.ListedSnapshots(volume), func(s *VolumeSnapshot) bool { return s.ID == snapshotID }) == nil {
		return Refuse("NotFound", volumeID, "CNS knows no snapshot %s of volume %s", snapshotID, volumeID)
	}
	return volume.Disk.FCD.DeleteSnapshot(snapshotID)
}

// ListedSnapshots are those of the volume's snapshots that CNS shows.
func (w *World) ListedSnapshots(volume *Volume) []*VolumeSnapshot {
	return slices.DeleteFunc(slices.Clone(volume.Disk.FCD.Snapshots), func(s *VolumeSnapshot) bool {
		return !s.Recorded && !w.Switches.ListUnrecordedSnapshots
	})
}
