package model

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// The two types of volume.
const (
	BlockVolume = "BLOCK"
	FileVolume  = "FILE"
)

// DefaultCapacityMB is the size of a disk for which none is given.
const DefaultCapacityMB = 1024

const maxNameBytes = 80

// Volume is a record in the CNS catalogue. Its disk is always an FCD of the same id.
type Volume struct {
	Record
	ID   string
	Disk *Disk
	// Static says that the disk existed before CNS was told of it.
	Static bool

	// unlisted hides a new record from the next query.
	unlisted   bool
	illHealth  string
	compliance string
	// oldPlace is what CNS shows after a move: until oldUntil, and while it is held back.
	oldPlace   Location
	oldUntil   time.Time
	isHeldBack bool
}

// Record is what the creator of a volume tells CNS about it.
type Record struct {
	Metadata
	Name     string
	Type     string
	PolicyID string
}

// Validate checks what CNS checks before it starts a task.
func (r Record) Validate() error {
	if r.Name == "" || len(r.Name) > maxNameBytes {
		return Invalid("name", "a volume's name has 1 to %d bytes, not %d", maxNameBytes, len(r.Name))
	}
	if r.Type != BlockVolume && r.Type != FileVolume {
		return Invalid("volumeType", "a volume's type is BLOCK or FILE, not %q", r.Type)
	}
	return r.Metadata.Validate(r.Type)
}

// VolumeSpec describes a volume with a new disk.
type VolumeSpec struct {
	Record
	ID           string
	CapacityMB   int64
	Datastore    string
	Path         string // in place of Datastore
	Token        string
	FromSnapshot string // "<volume>+<snapshot>"
	KeyID        string
	Static       bool

	image image
}

// Provision makes a disk and its volume, as the CSI driver does. The metadata is not checked, so that a test can
// start from any state.
func (w *World) Provision(spec VolumeSpec) (*Volume, error) {
	if err := (Record{Name: spec.Name, Type: spec.Type}).Validate(); err != nil {
		return nil, err
	}
	datastore, err := w.Datastore(spec.Datastore)
	if err != nil {
		return nil, err
	}
	if w.fcds[spec.ID] != nil {
		return nil, Refuse("CnsVolumeAlreadyExistsFault", spec.ID, "a disk has the id %s", spec.ID)
	}
	if spec.FromSnapshot != "" {
		if err := w.restore(&spec); err != nil {
			return nil, err
		}
	}
	folder, prefix := "fcd", ""
	if spec.Type == FileVolume {
		folder, prefix = "shares", "file:"
	}
	location := datastore.UniqueLocation(folder)
	if spec.Path != "" {
		if location, err = w.Vacant(spec.Path); err != nil {
			return nil, err
		}
	}
	disk := w.CreateDisk(location, cmp.Or(spec.CapacityMB, DefaultCapacityMB), spec.Token)
	w.Images.adopt(disk, spec.image)
	w.addFCD(disk, cmp.Or(spec.ID, prefix+uuid.NewString()), spec.Name)
	disk.FCD.Share = spec.Type == FileVolume
	disk.KeyID = spec.KeyID
	volume := w.addVolume(disk, spec.Record)
	volume.Static = spec.Static
	return volume, nil
}

// restore gives the spec the contents and the size of its snapshot.
func (w *World) restore(spec *VolumeSpec) error {
	volumeID, snapshotID, _ := strings.Cut(spec.FromSnapshot, "+")
	source, err := w.blockVolume(volumeID)
	if err != nil {
		return err
	}
	snapshot := source.Disk.FCD.Snapshot(snapshotID)
	if snapshot == nil {
		return Refuse("NotFound", volumeID, "volume %s has no snapshot %q", volumeID, snapshotID)
	}
	size := source.Disk.CapacityMB
	if spec.CapacityMB != 0 && spec.CapacityMB != size {
		return Invalid("capacityMb", "a restore must ask for the snapshot's size, %d MB", size)
	}
	spec.CapacityMB, spec.Token = size, snapshot.Token
	spec.KeyID = cmp.Or(spec.KeyID, source.Disk.KeyID)
	spec.image, err = w.Images.duplicate(snapshot.image)
	return err
}

// RegisterByID makes a volume of an existing FCD or file share.
func (w *World) RegisterByID(id string, record Record) (*Volume, error) {
	if w.volumes[id] != nil {
		return nil, Refuse("CnsAlreadyRegisteredFault", id, "the disk is already registered as volume %s", id)
	}
	disk := w.fcds[id]
	if disk == nil || disk.unreadable() || disk.FCD.Share != (record.Type == FileVolume) {
		return nil, Refuse("NotFound", id, "there is no %s backing with the id %s", record.Type, id)
	}
	if record.PolicyID == "" || w.Switches.RegisterIgnoresPolicy {
		record.PolicyID = disk.FCD.PolicyID
	}
	volume := w.addVolume(disk, record)
	volume.Static, volume.unlisted = true, w.Switches.LateVisibility
	return volume, nil
}

// RegisterFile makes a volume of a file, under wantedID if one is given and the server honours it.
func (w *World) RegisterFile(file *File, wantedID string, record Record) (*Volume, error) {
	if !w.Switches.KeepIDOnCreate {
		wantedID = ""
	}
	if file.Disk.FCD == nil {
		if w.Switches.KeepID && w.fcds[wantedID] != nil {
			return nil, Refuse("CnsVolumeAlreadyExistsFault", wantedID, "another disk has the id %s", wantedID)
		}
		if err := w.RegisterDisk(file, record.Name, wantedID); err != nil {
			return nil, behindCNS(err)
		}
	}
	return w.RegisterByID(file.Disk.FCD.ID, record)
}

func (w *World) addVolume(disk *Disk, record Record) *Volume {
	given := record.Metadata
	record.Metadata = Metadata{}
	record.Merge(given)
	volume := &Volume{Record: record, ID: disk.FCD.ID, Disk: disk}
	disk.FCD.KeepAfterDeleteVM, disk.FCD.PolicyID = true, record.PolicyID
	w.volumes[volume.ID] = volume
	w.Volumes = append(w.Volumes, volume)
	return volume
}

// Listed returns the CNS record with this id, even if its disk is gone, or nil.
func (w *World) Listed(id string) *Volume {
	return w.volumes[id]
}

// Volume finds a volume to operate on.
func (w *World) Volume(id string) (*Volume, error) {
	disk := w.fcds[id]
	switch {
	case disk == nil || disk.unreadable():
		return nil, Refuse("NotFound", id, "volume %s was not found", id)
	case w.volumes[id] == nil:
		return nil, Refuse("CnsNotRegisteredFault", id, "disk %s is not registered as a CNS volume", id)
	}
	return w.volumes[id], nil
}

func (w *World) blockVolume(id string) (*Volume, error) {
	volume, err := w.Volume(id)
	if err == nil && volume.Type != BlockVolume {
		return nil, Invalid("volumeId", "%s is not a block volume", id)
	}
	return volume, err
}

// Forget removes the CNS record alone.
func (w *World) Forget(volume *Volume) {
	delete(w.volumes, volume.ID)
	w.Volumes = slices.DeleteFunc(w.Volumes, func(other *Volume) bool { return other == volume })
}

// DeleteVolume takes a volume out of CNS, and with deleteDisk destroys its disk.
func (w *World) DeleteVolume(id string, deleteDisk bool) error {
	volume, err := w.Volume(id)
	if err != nil {
		return err
	}
	disk := volume.Disk
	if err := w.unlocked(disk); err != nil {
		return err
	}
	if len(disk.FCD.Snapshots) > 0 {
		return Refuse("ResourceInUse", id, "volume %s has snapshots", id)
	}
	if holder := disk.holder(); holder != "" && (deleteDisk || !w.Switches.ForgetAttached) {
		return Refuse("ResourceInUse", id, "volume %s is in use by %s", id, holder)
	}
	w.Forget(volume)
	if deleteDisk {
		w.dropFCD(disk)
		disk.DeleteFiles()
	}
	return nil
}

// holder names a VM or VM snapshot that has the disk, if one does.
func (d *Disk) holder() string {
	if vms := d.AttachedTo(); len(vms) > 0 {
		return "VM " + vms[0].Name
	}
	if snapshots := d.RetainedBy(); len(snapshots) > 0 {
		return "snapshot " + snapshots[0].Name + " of VM " + snapshots[0].VM.Name
	}
	return ""
}

// Attach adds a volume's disk to a VM through CNS.
func (w *World) Attach(id string, vm *VM, placement Placement) (*Volume, error) {
	volume, err := w.blockVolume(id)
	if err != nil {
		return nil, err
	}
	disk := volume.Disk
	if err := w.unlocked(disk); err != nil {
		return nil, err
	}
	if vm.DeviceOf(disk) != nil || disk.rival(vm, placement.Sharing) != nil {
		return nil, Refuse("ResourceInUse", id, "volume %s is in use by %s", id, disk.holder())
	}
	if disk.ChangeTracking && !vm.ChangeTracking {
		return nil, behindCNS(Refuse("InvalidState", id, "the disk has changed block tracking on, and the VM has it off"))
	}
	if datastore := disk.Running().Datastore; !datastore.isWritableBy(vm.Host) {
		return nil, behindCNS(Refuse("InaccessibleDatastore", datastore.Name, "host %s does not reach %s", vm.Host.Name, datastore.Name))
	}
	addition := Addition{Placement: placement, Path: disk.Running().Path(), PolicyID: volume.PolicyID}
	if err := w.Reconfigure(vm, Change{Add: []Addition{addition}}); err != nil {
		return nil, behindCNS(err)
	}
	return volume, nil
}

// Detach removes a volume's disk from a VM through CNS. It passes if the disk is not there.
func (w *World) Detach(id string, vm *VM) error {
	volume, err := w.blockVolume(id)
	if err != nil || vm.DeviceOf(volume.Disk) == nil {
		return err
	}
	if err := w.RemoveDisk(vm, volume.Disk); err != nil {
		return behindCNS(err)
	}
	return nil
}

// rival returns another VM that has the disk, or has it in a snapshot, in a way that excludes vm.
func (d *Disk) rival(vm *VM, sharing string) *VM {
	return find(d.users, func(other *VM) bool {
		device := other.DeviceOf(d)
		exclusive := device != nil && (sharing != sharingMultiWriter || device.Sharing != sharingMultiWriter)
		return other != vm && (exclusive || other.snapshotHolding(d) != nil)
	})
}
