package model

import (
	"cmp"
	"slices"
)

// Consolidate merges, for each disk that the VM or its snapshots have, the files that no snapshot keeps apart.
func (w *World) Consolidate(vm *VM) error {
	if err := vm.reachable(); err != nil {
		return err
	}
	for _, disk := range vm.disks() {
		disk.consolidate(false)
	}
	vm.touch()
	return vm.staleDelta()
}

// staleDelta names a disk of the VM that can be neither opened nor merged.
func (vm *VM) staleDelta() error {
	for _, device := range vm.Devices {
		if err := device.File.stale(); err != nil {
			return err
		}
	}
	return nil
}

// Promote gives the VM a disk of its own, in its folder, in place of a delta. The delta's parents may be shared, so
// they stay where they are, with the disk's UUID and older contents.
func (w *World) Promote(vm *VM, disk *Disk) error {
	device := vm.DeviceOf(disk)
	if device == nil || device.File.Parent == nil || vm.snapshotHolding(disk) != nil {
		return Refuse("InvalidState", vm.Ref, "%s is not a delta that VM %s has outside its snapshots", disk.Running().Path(), vm.Name)
	}
	delta := device.File
	if err := cmp.Or(vm.reachable(), delta.missing(), delta.stale()); err != nil {
		return err
	}
	device.File = delta.Copy(vm.nextDiskLocation())
	delta.Delete()
	vm.setDevices(vm.Devices)
	return nil
}

// ConsolidationNeeded says whether Consolidate would merge anything, or fail to.
func (vm *VM) ConsolidationNeeded() bool {
	return vm.staleDelta() != nil || slices.ContainsFunc(vm.disks(), func(d *Disk) bool { return d.mergeable(false) != nil })
}

// consolidate merges deltas into their parents. The last delta of a disk that has left its VM is one that the VM
// does not know, so it is merged only with removedToo.
func (d *Disk) consolidate(removedToo bool) {
	for delta := d.mergeable(removedToo); delta != nil; delta = d.mergeable(removedToo) {
		delta.mergeDown()
	}
}

// mergeable finds a delta whose parent nothing else needs.
func (d *Disk) mergeable(removedToo bool) *File {
	tops := d.tops()
	needed := chains(tops)
	candidates := needed
	if !removedToo {
		candidates = chains(d.deviceFiles())
	}
	return find(candidates, func(delta *File) bool {
		sibling := func(other *File) bool { return other != delta && other.Parent == delta.Parent }
		return delta.Parent != nil && delta.missing() == nil && delta.stale() == nil &&
			!slices.Contains(tops, delta.Parent) && !slices.ContainsFunc(needed, sibling)
	})
}

// mergeDown writes the delta into its parent, whose name survives.
func (f *File) mergeDown() {
	disk, parent := f.Disk, f.Parent
	if f.Token != "" {
		parent.Token = f.Token
	}
	parent.ContentID = f.ContentID
	for _, device := range disk.devices() {
		if device.File == f {
			device.File = parent
		}
	}
	for _, file := range disk.Files {
		if file.Parent == f {
			file.Parent = parent
		}
	}
	if disk.lastRan == f {
		disk.lastRan = parent
	}
	f.Delete()
}

// abandonDownTo gives up the deltas of the chain that lie above its first needed file, and returns that file.
// If none is needed it does nothing. A delta that has a child is never deleted.
func (f *File) abandonDownTo(needed []*File, deleteFiles bool) *File {
	chain := f.Chain()
	kept := slices.IndexFunc(chain, func(file *File) bool { return slices.Contains(needed, file) })
	if kept < 0 {
		return nil
	}
	for _, delta := range chain[:kept] {
		delta.Abandoned = true
		if deleteFiles && !slices.ContainsFunc(f.Disk.Files, func(other *File) bool { return other.Parent == delta }) {
			delta.Delete()
		}
	}
	return chain[kept]
}

// devices lists every live or snapshotted device that holds the disk.
func (d *Disk) devices() []*Device {
	var devices []*Device
	for _, vm := range d.AttachedTo() {
		devices = append(devices, vm.DeviceOf(d))
	}
	for _, snapshot := range d.RetainedBy() {
		devices = append(devices, deviceOf(snapshot.Devices, d))
	}
	return devices
}

func (d *Disk) deviceFiles() []*File {
	var files []*File
	for _, device := range d.devices() {
		files = append(files, device.File)
	}
	return files
}

// tops lists the files whose contents must stay readable.
func (d *Disk) tops() []*File {
	return append(d.deviceFiles(), d.Running())
}

func chains(tops []*File) []*File {
	var files []*File
	for _, top := range tops {
		files = append(files, top.Chain()...)
	}
	return files
}
