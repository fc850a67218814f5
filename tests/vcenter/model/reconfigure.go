package model

import (
	"cmp"
	"maps"
	"slices"
)

const (
	persistent         = "persistent"
	sharingNone        = "sharingNone"
	sharingMultiWriter = "sharingMultiWriter"

	firstDiskKey     = 2000
	keysPerBus       = 64
	reservedSCSIUnit = 7
)

var diskModes = []string{persistent, "nonpersistent", "independent_persistent", "independent_nonpersistent"}

// Device is a disk in a slot of a VM or of a VM snapshot.
type Device struct {
	Key           int32
	ControllerKey int32
	UnitNumber    int32
	File          *File
	DiskMode      string
	Sharing       string
	PolicyID      string
	Boot          bool
}

// dependent says whether VM snapshots include the disk.
func (d Device) dependent() bool {
	return d.DiskMode == persistent || d.DiskMode == "nonpersistent"
}

func deviceOf(devices []Device, disk *Disk) *Device {
	for i := range devices {
		if devices[i].File.Disk == disk {
			return &devices[i]
		}
	}
	return nil
}

// Placement says where and how to attach a disk. What is left out gets its default, or the first free slot.
type Placement struct {
	ControllerKey *int32 `json:"controllerKey"`
	UnitNumber    *int32 `json:"unitNumber"`
	DiskMode      string `json:"diskMode"`
	Sharing       string `json:"sharing"`
}

// Addition attaches an existing file.
type Addition struct {
	Placement
	Path     string
	PolicyID string
}

// Removal detaches a device.
type Removal struct {
	Key     int32
	Destroy bool
}

// Change is one reconfigure.
type Change struct {
	// Version, if set, must be the VM's change version.
	Version     string
	Remove      []Removal
	Add         []Addition
	ExtraConfig map[string]string // an empty value removes the key
}

// Reconfigure applies the whole change or none of it.
func (w *World) Reconfigure(vm *VM, change Change) error {
	if err := vm.reachable(); err != nil {
		return err
	}
	if change.Version != "" && change.Version != vm.ChangeVersion() && !w.Switches.IgnoreChangeVersion {
		return Refuse("ConcurrentAccess", vm.Ref, "another operation has changed VM %s", vm.Name)
	}
	devices := slices.Clone(vm.Devices)
	var doomed []*File
	for _, removal := range change.Remove {
		i := slices.IndexFunc(devices, func(d Device) bool { return d.Key == removal.Key })
		if i < 0 {
			return Refuse("InvalidDeviceOperation", "", "VM %s has no disk with key %d", vm.Name, removal.Key)
		}
		if err := w.removable(vm, devices[i]); err != nil {
			return err
		}
		if removal.Destroy {
			doomed = append(doomed, devices[i].File.Chain()...)
		}
		devices = slices.Delete(devices, i, i+1)
	}
	for _, addition := range change.Add {
		device, err := w.newDevice(vm, devices, addition)
		if err != nil {
			return err
		}
		devices = append(devices, device)
	}
	vm.setDevices(devices)
	for _, file := range doomed {
		file.Delete()
	}
	maps.Copy(vm.ExtraConfig, change.ExtraConfig)
	maps.DeleteFunc(vm.ExtraConfig, func(_, value string) bool { return value == "" })
	return nil
}

// RemoveDisk detaches a disk and keeps its files.
func (w *World) RemoveDisk(vm *VM, disk *Disk) error {
	device := vm.DeviceOf(disk)
	if device == nil {
		return Refuse("NotFound", disk.UUID, "disk %s is not attached to VM %s", disk.Running().Path(), vm.Name)
	}
	return w.Reconfigure(vm, Change{Remove: []Removal{{Key: device.Key}}})
}

func (w *World) removable(vm *VM, device Device) error {
	if vm.On && !w.Switches.HotRemove {
		return Refuse("InvalidPowerState", PowerState(true), "a disk cannot be removed while VM %s is powered on", vm.Name)
	}
	if vm.snapshotHolding(device.File.Disk) != nil && !w.Switches.RemoveHeldDisk {
		return Refuse("GenericVmConfigFault", "",
			"disk %s cannot be removed, because it or one of its parents is part of a snapshot", device.File.Path())
	}
	return nil
}

func (w *World) newDevice(vm *VM, devices []Device, addition Addition) (Device, error) {
	file, err := w.File(addition.Path)
	if err != nil {
		return Device{}, err
	}
	if err := file.missing(); err != nil {
		return Device{}, err
	}
	if err := file.stale(); err != nil && !w.Switches.AddsStaleDelta {
		return Device{}, err
	}
	if deviceOf(devices, file.Disk) != nil {
		return Device{}, invalidDevice("VM %s already has a disk with the UUID of %s", vm.Name, addition.Path)
	}
	device, err := vm.freeSlot(devices, addition.Placement)
	if err != nil {
		return Device{}, err
	}
	device.File, device.PolicyID = file, addition.PolicyID
	device.DiskMode, device.Sharing = cmp.Or(addition.DiskMode, persistent), cmp.Or(addition.Sharing, sharingNone)
	if !slices.Contains(diskModes, device.DiskMode) {
		return Device{}, invalidDevice("%q is not a disk mode", device.DiskMode)
	}
	if device.Sharing != sharingNone && device.Sharing != sharingMultiWriter {
		return Device{}, invalidDevice("%q is not a sharing mode", device.Sharing)
	}
	return device, nil
}

// freeSlot returns a device in the first free slot that the placement allows. As in vSphere, the key follows
// from the slot, so a later disk can get the key of an earlier one.
func (vm *VM) freeSlot(devices []Device, wanted Placement) (Device, error) {
	for i, controller := range vm.Controllers {
		if wanted.ControllerKey != nil && *wanted.ControllerKey != controller.Key {
			continue
		}
		for unit := range controllerKinds[controller.Type].units {
			key := firstDiskKey + int32(i)*keysPerBus + unit
			allowed := wanted.UnitNumber == nil || *wanted.UnitNumber == unit
			reserved := controller.Type == "SCSI" && unit == reservedSCSIUnit
			if allowed && !reserved && !hasKey(devices, key) {
				return Device{Key: key, ControllerKey: controller.Key, UnitNumber: unit}, nil
			}
		}
	}
	return Device{}, invalidDevice("that controller and unit of VM %s are taken, reserved or do not exist", vm.Name)
}

func hasKey(devices []Device, key int32) bool {
	return slices.ContainsFunc(devices, func(d Device) bool { return d.Key == key })
}

func invalidDevice(format string, args ...any) *Fault {
	return Refuse("InvalidDeviceSpec", "", "invalid device configuration: "+format, args...)
}
