package model

import (
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Disk is one virtual disk through its whole life, in and out of CNS: all the files that share its UUID.
type Disk struct {
	UUID       string
	CapacityMB int64
	Files      []*File // those that still exist
	FCD        *FCD    // nil for a plain disk
	// OriginalID is the first volume id that the disk had.
	OriginalID     string
	ChangeTracking bool
	LinkedClone    bool
	// KeyID names the key that encrypts the disk, if one does.
	KeyID string
	// GivenUp says that a person has accepted losing the disk.
	GivenUp bool

	image   image
	lastRan *File
	users   []*VM // every VM that ever had it
	move    *Move // while one runs
}

// File is a base VMDK or a delta.
type File struct {
	Location
	Disk   *Disk
	Parent *File
	// Token stands for the contents. It is empty if nothing was written to this file.
	Token    string
	SESparse bool
	// ContentID changes with the contents. A delta remembers its parent's, and is stale once that differs.
	ContentID       string
	parentContentID string

	gone bool
	// Abandoned marks a delta whose writes a revert discarded.
	Abandoned bool
	nativeLinks
}

var diskSuffix = regexp.MustCompile(`(-\d{6})?\.vmdk$`)

// CreateDisk makes a plain disk.
func (w *World) CreateDisk(location Location, capacityMB int64, token string) *Disk {
	disk := &Disk{UUID: newDiskUUID(), CapacityMB: capacityMB}
	disk.image = w.Images.named(disk.UUID)
	disk.lastRan = disk.addFile(location, nil)
	disk.lastRan.Token = token
	w.Disks = append(w.Disks, disk)
	return disk
}

// UniqueLocation names a new disk file in a folder.
func (d *Datastore) UniqueLocation(folder string) Location {
	return Location{d, d.namespace(folder) + "/" + strings.ReplaceAll(uuid.NewString(), "-", "") + ".vmdk"}
}

// Disk finds a disk by any volume id that it ever had, by the path of one of its files, or by its UUID.
func (w *World) Disk(name string) (*Disk, error) {
	if disk := w.disksByID[name]; disk != nil {
		return disk, nil
	}
	if file, err := w.File(name); err == nil {
		return file.Disk, nil
	}
	// What is left needs a scan: a UUID, or the last path of a disk that is lost.
	location, _ := w.Locate(name)
	named := func(d *Disk) bool { return d.lastRan.Location == location || strings.EqualFold(d.UUID, name) }
	if disk := find(w.Disks, named); disk != nil {
		return disk, nil
	}
	return nil, Refuse("NotFound", name, "no disk has the volume id, path or UUID %q", name)
}

// Running is the file that a guest's writes go to.
func (d *Disk) Running() *File {
	for _, vm := range d.users {
		if device := vm.DeviceOf(d); device != nil {
			return device.File
		}
	}
	return d.lastRan
}

// Lost says whether a file that the contents need is gone.
func (d *Disk) Lost() bool {
	return d.Running().missing() != nil
}

func (d *Disk) outlivesVM() bool {
	return d.FCD != nil && d.FCD.KeepAfterDeleteVM
}

func (d *Disk) unreadable() bool {
	return d.Lost() || d.Running().Datastore.Inaccessible()
}

// AttachedTo lists the VMs that have the disk as a device.
func (d *Disk) AttachedTo() []*VM {
	return slices.DeleteFunc(slices.Clone(d.users), func(vm *VM) bool { return vm.DeviceOf(d) == nil })
}

// RetainedBy lists the VM snapshots that have frozen one of the disk's files.
func (d *Disk) RetainedBy() []*Snapshot {
	var holders []*Snapshot
	for _, vm := range d.users {
		for _, snapshot := range vm.Snapshots {
			if snapshot.frozenFile(d) != nil {
				holders = append(holders, snapshot)
			}
		}
	}
	return holders
}

// Read returns the newest token in the chain, or nothing if the chain is broken.
func (f *File) Read() string {
	if f.missing() != nil {
		return ""
	}
	for _, file := range f.Chain() {
		if file.Token != "" {
			return file.Token
		}
	}
	return ""
}

// Write stores a token as a guest would.
func (f *File) Write(token string) error {
	if token == "" {
		return Invalid("token", "a token cannot be empty")
	}
	if err := f.missing(); err != nil {
		return err
	}
	if f.frozen() {
		return Refuse("FileLocked", f.Path(), "a snapshot has frozen %s", f.Path())
	}
	f.Token, f.ContentID = token, newContentID()
	return nil
}

// Chain lists the file and its ancestors, top first.
func (f *File) Chain() []*File {
	var chain []*File
	for ; f != nil; f = f.Parent {
		chain = append(chain, f)
	}
	return chain
}

// missing names the first file of the chain that is gone.
func (f *File) missing() error {
	for ; f != nil; f = f.Parent {
		if f.gone {
			return fileNotFound(f.Path())
		}
		if f.imageOf != nil {
			return f.imageOf.missing()
		}
	}
	return nil
}

// stale names the first delta of the chain whose parent has changed since the delta was made.
func (f *File) stale() error {
	for ; f.Parent != nil; f = f.Parent {
		if f.parentContentID != f.Parent.ContentID {
			return Refuse("FileFault", f.Path(), "cannot open %s: its parent's content id has changed since it was made", f.Path())
		}
	}
	return nil
}

func (f *File) frozen() bool {
	return slices.ContainsFunc(f.Disk.RetainedBy(), func(s *Snapshot) bool { return s.frozenFile(f.Disk) == f })
}

// Delete removes the file from its datastore, whatever still refers to it.
func (f *File) Delete() {
	if f.gone {
		return
	}
	f.unlink()
	f.gone = true
	f.Disk.Files = slices.DeleteFunc(f.Disk.Files, func(other *File) bool { return other == f })
}

// DeleteFiles removes every file of the disk.
func (d *Disk) DeleteFiles() {
	for _, file := range slices.Clone(d.Files) {
		file.Delete()
	}
	d.image.remove()
	if d.FCD != nil {
		for _, snapshot := range d.FCD.Snapshots {
			snapshot.image.remove()
		}
	}
}

// Move gives the file a new place.
func (f *File) Move(to Location) error {
	if f.gone {
		return fileNotFound(f.Path())
	}
	f.unlink()
	f.link(to)
	return nil
}

// Sibling names a vacant place beside the file, as for its next delta.
func (f *File) Sibling() Location {
	return f.Datastore.numbered(diskSuffix.ReplaceAllString(f.Relative, ""), "-%06d.vmdk")
}

// Copy makes a stand-alone file with the same UUID and contents.
func (f *File) Copy(to Location) *File {
	twin := f.Disk.addFile(to, nil)
	twin.Token, twin.ContentID = f.Read(), f.ContentID
	return twin
}

// AddDelta makes an empty child of the file.
func (w *World) AddDelta(parent *File, at Location) *File {
	delta := parent.Disk.addFile(at, parent)
	delta.SESparse = w.Switches.SESparseDeltas
	return delta
}

func (d *Disk) addFile(location Location, parent *File) *File {
	file := &File{Disk: d, Parent: parent, ContentID: newContentID()}
	if parent != nil {
		file.ContentID, file.parentContentID = parent.ContentID, parent.ContentID
	}
	file.link(location)
	d.Files = append(d.Files, file)
	return file
}
