package service

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// onVM is an operation on a VM that returns nothing.
func (c *call) onVM(ref reference, run func(*model.VM) error) operation {
	return operation{vms: []string{ref.Value}, run: func() (any, error) {
		vm, err := c.World.VM(ref.Value)
		if err != nil {
			return nil, err
		}
		return nil, run(vm)
	}}
}

func powerOff(c *call, request *types.PowerOffVM_Task) (operation, error) {
	return c.onVM(request.This, (*model.VM).PowerOff), nil
}

func consolidate(c *call, request *types.ConsolidateVMDisks_Task) (operation, error) {
	return c.onVM(request.This, c.World.Consolidate), nil
}

func destroyVM(c *call, request *types.Destroy_Task) (operation, error) {
	destroy := c.onVM(request.This, func(vm *model.VM) error {
		breaches := vm.DestroyBreaches()
		return c.committed(breaches, c.World.Destroy(vm))
	})
	destroy.breaches = []model.Breach{model.Breached("S1", "asked to destroy %s with its disks", request.This.Value)}
	return destroy, nil
}

func removeAllSnapshots(c *call, request *types.RemoveAllSnapshots_Task) (operation, error) {
	return c.onVM(request.This, func(vm *model.VM) error {
		return c.World.RemoveAllSnapshots(vm, trueUnlessSet(request.Consolidate))
	}), nil
}

func removeSnapshot(c *call, request *types.RemoveSnapshot_Task) (operation, error) {
	return operation{vms: c.vmOf(request.This), run: func() (any, error) {
		snapshot, err := c.World.Snapshot(request.This.Value)
		if err != nil {
			return nil, err
		}
		return nil, c.World.RemoveSnapshot(snapshot, request.RemoveChildren, trueUnlessSet(request.Consolidate))
	}}, nil
}

func trueUnlessSet(flag *bool) bool {
	return flag == nil || *flag
}

func reconfigure(c *call, request *types.ReconfigVM_Task) (operation, error) {
	change, invalid := readChange(request.Spec)
	op := c.onVM(request.This, func(vm *model.VM) error {
		if invalid != nil {
			return invalid
		}
		var breaches []model.Breach
		for _, addition := range change.Add {
			if file, err := c.World.File(addition.Path); err == nil {
				breaches = append(breaches, file.AttachBreaches(vm, addition.Sharing)...)
			}
		}
		return c.committed(breaches, c.World.Reconfigure(vm, change))
	})
	op.volumes, op.privileges = c.volumesChanged(request.This, change), c.privilegesToChange(change)
	for _, item := range request.Spec.DeviceChange {
		spec := item.GetVirtualDeviceConfigSpec()
		if spec.FileOperation == types.VirtualDeviceConfigSpecFileOperationDestroy ||
			spec.FileOperation == types.VirtualDeviceConfigSpecFileOperationReplace {
			op.breaches = append(op.breaches, model.Breached("S1", "sent fileOperation=%s for device %d of %s",
				spec.FileOperation, spec.Device.GetVirtualDevice().Key, request.This.Value))
		}
	}
	return op, nil
}

// volumesChanged lists the original ids of the disks that a change removes or adds.
func (c *call) volumesChanged(ref reference, change model.Change) []string {
	var volumes []string
	if vm, err := c.World.VM(ref.Value); err == nil {
		for _, device := range vm.Devices {
			if slices.ContainsFunc(change.Remove, func(r model.Removal) bool { return r.Key == device.Key }) {
				volumes = append(volumes, volumeOf(device.File.Disk)...)
			}
		}
	}
	for _, addition := range change.Add {
		volumes = append(volumes, c.volumeAt(addition.Path)...)
	}
	return volumes
}

func readChange(spec types.VirtualMachineConfigSpec) (model.Change, error) {
	change := model.Change{Version: spec.ChangeVersion, ExtraConfig: map[string]string{}}
	for _, item := range spec.ExtraConfig {
		option := item.GetOptionValue()
		change.ExtraConfig[option.Key] = fmt.Sprint(cmp.Or(option.Value, types.AnyType("")))
	}
	var newKeys []int32
	for _, item := range spec.DeviceChange {
		device := item.GetVirtualDeviceConfigSpec()
		disk, isDisk := device.Device.(*types.VirtualDisk)
		destroy := device.FileOperation == types.VirtualDeviceConfigSpecFileOperationDestroy
		switch {
		case isDisk && device.Operation == types.VirtualDeviceConfigSpecOperationRemove && (destroy || device.FileOperation == ""):
			change.Remove = append(change.Remove, model.Removal{Key: disk.Key, Destroy: destroy})
		case isDisk && device.Operation == types.VirtualDeviceConfigSpecOperationAdd && device.FileOperation == "":
			if disk.Key >= 0 || slices.Contains(newKeys, disk.Key) {
				return change, model.Refuse("InvalidDeviceSpec", "", "each added device needs its own negative key")
			}
			addition, err := readAddition(disk, device.Profile)
			if err != nil {
				return change, err
			}
			newKeys, change.Add = append(newKeys, disk.Key), append(change.Add, addition)
		default:
			return change, model.Refuse("NotSupported", "", "the simulator only adds existing disks and removes disks")
		}
	}
	return change, nil
}

func readAddition(disk *types.VirtualDisk, profiles []types.BaseVirtualMachineProfileSpec) (model.Addition, error) {
	addition := model.Addition{
		Placement: model.Placement{ControllerKey: &disk.ControllerKey, UnitNumber: disk.UnitNumber},
		PolicyID:  policyOf(profiles),
	}
	switch backing := disk.Backing.(type) {
	case *types.VirtualDiskFlatVer2BackingInfo:
		addition.Path, addition.DiskMode, addition.Sharing = backing.FileName, backing.DiskMode, backing.Sharing
	case *types.VirtualDiskSeSparseBackingInfo:
		addition.Path, addition.DiskMode = backing.FileName, backing.DiskMode
	default:
		return addition, model.Refuse("InvalidDeviceBacking", "", "a disk needs a flat version 2 or SE-sparse backing")
	}
	return addition, nil
}

func policyOf(profiles []types.BaseVirtualMachineProfileSpec) string {
	for _, profile := range profiles {
		if defined, isDefined := profile.(*types.VirtualMachineDefinedProfileSpec); isDefined {
			return defined.ProfileId
		}
	}
	return ""
}
