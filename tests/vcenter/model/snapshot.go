package model

import (
	"slices"
	"time"
)

// Snapshot is a VM snapshot. Its dependent devices name the files that it has frozen.
type Snapshot struct {
	Ref     string
	VM      *VM
	Parent  *Snapshot
	Name    string
	Payload string
	On      bool
	Created time.Time
	Devices []Device
}

func (s *Snapshot) frozenFile(disk *Disk) *File {
	if device := deviceOf(s.Devices, disk); device != nil && device.dependent() {
		return device.File
	}
	return nil
}

func (vm *VM) snapshotHolding(disk *Disk) *Snapshot {
	return find(vm.Snapshots, func(s *Snapshot) bool { return s.frozenFile(disk) != nil })
}

// Snapshot finds a VM snapshot by its reference.
func (w *World) Snapshot(ref string) (*Snapshot, error) {
	for _, vm := range w.VMs {
		if snapshot := find(vm.Snapshots, func(s *Snapshot) bool { return s.Ref == ref }); snapshot != nil {
			return snapshot, nil
		}
	}
	return nil, NoSuchObject("VirtualMachineSnapshot", ref)
}

// TakeSnapshot freezes the VM's dependent disks and lets it run on from there.
func (w *World) TakeSnapshot(vm *VM, name, payload string, memory bool) (*Snapshot, error) {
	if err := vm.usable(vm.Devices); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(vm.Devices, func(d Device) bool { return d.dependent() && d.Sharing == sharingMultiWriter }) {
		return nil, Refuse("NotSupported", vm.Ref, "VM %s has a dependent multi-writer disk", vm.Name)
	}
	frozen := slices.Clone(vm.Devices)
	for i, device := range frozen {
		if device.dependent() && w.snapshotsNatively(device.File) {
			frozen[i].File = w.takeImage(device.File)
		}
	}
	vm.Current = &Snapshot{
		Ref: w.NewRef("snapshot"), VM: vm, Parent: vm.Current, Name: name, Payload: payload,
		On: vm.On && memory, Created: time.Now(), Devices: frozen,
	}
	vm.Snapshots = append(vm.Snapshots, vm.Current)
	vm.setDevices(w.goOnFrom(frozen))
	w.InventoryVersion++
	return vm.Current, nil
}

// Revert gives the VM the snapshot's devices, and discards what it wrote since it last stood at one.
func (w *World) Revert(snapshot *Snapshot) error {
	vm := snapshot.VM
	if err := vm.usable(snapshot.Devices); err != nil {
		return err
	}
	for _, device := range vm.Devices {
		if fcd := device.File.Disk.FCD; fcd != nil && fcd.snapshottedAfter(snapshot.Created) {
			return Refuse("InvalidState", vm.Ref, "msg.snapshot.vigor.revert.errorFcd: %s has a later FCD snapshot", fcd.ID)
		}
	}
	var kept []Device
	for _, device := range vm.Devices {
		later := deviceOf(snapshot.Devices, device.File.Disk) == nil && !hasKey(snapshot.Devices, device.Key)
		if later && w.Switches.RevertKeepsLaterDisk {
			kept = append(kept, device)
		} else {
			device.File.Disk.abandonWrites(!w.Switches.RevertLeavesDelta)
		}
	}
	// The VM no longer knows the delta of a disk that was removed from it, so it cannot delete that.
	for _, device := range snapshot.Devices {
		if disk := device.File.Disk; len(disk.AttachedTo()) == 0 {
			disk.abandonWrites(false)
		}
	}
	vm.setDevices(append(w.goOnFrom(snapshot.Devices), kept...))
	vm.Current, vm.On = snapshot, snapshot.On
	return nil
}

// abandonWrites falls back to the newest file of the running chain that a snapshot needs, if there is one.
func (d *Disk) abandonWrites(deleteFiles bool) {
	if image := d.Running().origin; image != nil {
		image.restore()
		return
	}
	var needed []*File
	for _, snapshot := range d.RetainedBy() {
		needed = append(needed, snapshot.frozenFile(d).Chain()...)
	}
	if kept := d.Running().abandonDownTo(needed, deleteFiles); kept != nil {
		d.lastRan = kept
	}
}

// RemoveSnapshot deletes a snapshot, and with children all that descend from it.
func (w *World) RemoveSnapshot(snapshot *Snapshot, children, consolidate bool) error {
	return w.removeSnapshots(snapshot.VM, consolidate, func(s *Snapshot) bool {
		for children && s != snapshot && s != nil {
			s = s.Parent
		}
		return s == snapshot
	})
}

// RemoveAllSnapshots deletes the VM's whole snapshot tree.
func (w *World) RemoveAllSnapshots(vm *VM, consolidate bool) error {
	return w.removeSnapshots(vm, consolidate, func(*Snapshot) bool { return true })
}

func (w *World) removeSnapshots(vm *VM, consolidate bool, chosen func(*Snapshot) bool) error {
	if err := vm.reachable(); err != nil {
		return err
	}
	for _, snapshot := range slices.DeleteFunc(slices.Clone(vm.Snapshots), func(s *Snapshot) bool { return !chosen(s) }) {
		vm.unlinkSnapshot(snapshot)
		for _, device := range snapshot.Devices {
			if !device.dependent() {
				continue
			}
			if device.File.imageOf != nil {
				device.File.dropImage()
				continue
			}
			// A snapshot on another branch takes with it the deltas that it alone needed.
			device.File.abandonDownTo(chains(device.File.Disk.tops()), true)
			if consolidate {
				device.File.Disk.consolidate(w.Switches.MergeRemovedDelta)
			}
		}
	}
	vm.touch()
	w.InventoryVersion++
	return nil
}

func (vm *VM) unlinkSnapshot(snapshot *Snapshot) {
	vm.Snapshots = slices.DeleteFunc(vm.Snapshots, func(s *Snapshot) bool { return s == snapshot })
	for _, other := range vm.Snapshots {
		if other.Parent == snapshot {
			other.Parent = snapshot.Parent
		}
	}
	if vm.Current == snapshot {
		vm.Current = snapshot.Parent
	}
}

// goOnFrom returns the devices that a VM runs on while it stands at a snapshot with these.
func (w *World) goOnFrom(devices []Device) []Device {
	devices = slices.Clone(devices)
	for i, device := range devices {
		if device.File.imageOf != nil {
			devices[i].File = device.File.restore()
		} else if device.dependent() {
			devices[i].File = w.AddDelta(device.File, device.File.Sibling())
		}
	}
	return devices
}

// usable checks that the VM can be changed and that all the files of these devices exist.
func (vm *VM) usable(devices []Device) error {
	for _, device := range devices {
		if err := device.File.missing(); err != nil {
			return err
		}
	}
	return vm.reachable()
}
