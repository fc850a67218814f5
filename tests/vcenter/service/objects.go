package service

import (
	"fmt"
	"maps"
	"slices"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// This file turns the model's datastores, VMs and snapshots into managed objects.

func datastoreObject(world *model.World, datastore *model.Datastore) *mo.Datastore {
	ref := datastoreRef(datastore.Ref)
	summary := types.DatastoreSummary{
		Datastore: &ref, Name: datastore.Name, Url: datastore.URL, Type: datastore.Type,
		Accessible: !datastore.Inaccessible(), MaintenanceMode: datastore.MaintenanceMode,
	}
	if summary.Accessible {
		summary.Capacity, summary.FreeSpace = datastore.Shown.CapacityBytes, datastore.Shown.FreeBytes
	}
	object := &mo.Datastore{
		ManagedEntity: entity(ref, datastore.Name, &datastoreFolder),
		Browser:       browserRef(datastore),
		Info:          &types.DatastoreInfo{Name: datastore.Name, Url: datastore.URL, FreeSpace: summary.FreeSpace},
		Summary:       summary,
	}
	object.CustomValue = customValues(world, datastore)
	for _, mount := range datastore.Mounts {
		mode := "readWrite"
		if mount.ReadOnly {
			mode = "readOnly"
		}
		object.Host = append(object.Host, types.DatastoreHostMount{Key: hostRef(mount.Host), MountInfo: types.HostMountInfo{
			AccessMode: mode, Mounted: types.NewBool(!mount.Unmounted),
			Accessible: types.NewBool(!mount.Lost), InaccessibleReason: mount.Reason,
		}})
	}
	for _, vm := range world.VMs {
		if slices.Contains(vm.Datastores(), datastore) {
			object.Vm = append(object.Vm, vmRef(vm.Ref))
		}
	}
	return object
}

func browserObject(datastore *model.Datastore) *mo.HostDatastoreBrowser {
	return &mo.HostDatastoreBrowser{Self: browserRef(datastore), Datastore: []reference{datastoreRef(datastore.Ref)}}
}

func vmObject(vm *model.VM, recent []reference) *mo.VirtualMachine {
	host := hostRef(vm.Host)
	object := &mo.VirtualMachine{
		ManagedEntity: entity(vmRef(vm.Ref), vm.Name, &vmFolder),
		Config:        config(vm, vm.Devices),
		Runtime: types.VirtualMachineRuntimeInfo{
			Host:                &host,
			PowerState:          types.VirtualMachinePowerState(model.PowerState(vm.On)),
			ConnectionState:     types.VirtualMachineConnectionState(vm.ConnectionState()),
			ConsolidationNeeded: vm.ConsolidationNeeded(),
		},
	}
	object.Summary.Runtime = object.Runtime
	if vm.Disconnected {
		object.Config.Hardware.Device = nil
	}
	object.RecentTask = recent
	for _, datastore := range vm.Datastores() {
		object.Datastore = append(object.Datastore, datastoreRef(datastore.Ref))
	}
	if len(vm.Snapshots) > 0 {
		object.Snapshot = &types.VirtualMachineSnapshotInfo{RootSnapshotList: snapshotTrees(vm, nil)}
	}
	if vm.Current != nil {
		current := snapshotRef(vm.Current.Ref)
		object.Snapshot.CurrentSnapshot = &current
	}
	return object
}

func snapshotTrees(vm *model.VM, parent *model.Snapshot) []types.VirtualMachineSnapshotTree {
	var trees []types.VirtualMachineSnapshotTree
	for i, snapshot := range vm.Snapshots {
		if snapshot.Parent == parent {
			trees = append(trees, types.VirtualMachineSnapshotTree{
				Snapshot: snapshotRef(snapshot.Ref), Vm: vmRef(vm.Ref), Name: snapshot.Name, Id: int32(i + 1),
				CreateTime: snapshot.Created.UTC(), State: types.VirtualMachinePowerState(model.PowerState(snapshot.On)),
				ChildSnapshotList: snapshotTrees(vm, snapshot),
			})
		}
	}
	return trees
}

func snapshotObject(snapshot *model.Snapshot) *mo.VirtualMachineSnapshot {
	object := &mo.VirtualMachineSnapshot{Config: *config(snapshot.VM, snapshot.Devices), Vm: vmRef(snapshot.VM.Ref)}
	object.Self = snapshotRef(snapshot.Ref)
	return object
}

func config(vm *model.VM, disks []model.Device) *types.VirtualMachineConfigInfo {
	info := &types.VirtualMachineConfigInfo{
		ChangeVersion: vm.ChangeVersion(), Name: vm.Name, Uuid: vm.BIOSUUID, InstanceUuid: vm.InstanceUUID,
		ChangeTrackingEnabled: types.NewBool(vm.ChangeTracking), KeyId: cryptoKey(vm.KeyID),
		Files: types.VirtualMachineFileInfo{VmPathName: vm.Home.Path() + "/" + vm.Home.Name() + ".vmx"},
	}
	// A VM that never had the setting shows none.
	if vm.DiskUUIDEnabled {
		info.Flags.DiskUuidEnabled = types.NewBool(true)
	}
	for _, key := range slices.Sorted(maps.Keys(vm.ExtraConfig)) {
		info.ExtraConfig = append(info.ExtraConfig, &types.OptionValue{Key: key, Value: vm.ExtraConfig[key]})
	}
	for _, controller := range vm.Controllers {
		info.Hardware.Device = append(info.Hardware.Device, controllerDevice(controller, disks))
	}
	for i, disk := range disks {
		info.Hardware.Device = append(info.Hardware.Device, diskDevice(disk, i+1))
	}
	return info
}

func cryptoKey(id string) *types.CryptoKeyId {
	if id == "" {
		return nil
	}
	return &types.CryptoKeyId{KeyId: id, ProviderId: &types.KeyProviderId{Id: "key-provider"}}
}

func controllerDevice(controller model.Controller, disks []model.Device) types.BaseVirtualDevice {
	base := types.VirtualController{VirtualDevice: types.VirtualDevice{Key: controller.Key}, BusNumber: controller.BusNumber}
	for _, disk := range disks {
		if disk.ControllerKey == controller.Key {
			base.Device = append(base.Device, disk.Key)
		}
	}
	switch controller.Type {
	case "IDE":
		return &types.VirtualIDEController{VirtualController: base}
	case "NVME":
		return &types.VirtualNVMEController{VirtualController: base}
	case "SATA":
		return &types.VirtualAHCIController{VirtualSATAController: types.VirtualSATAController{VirtualController: base}}
	}
	return &types.ParaVirtualSCSIController{VirtualSCSIController: types.VirtualSCSIController{
		VirtualController: base, SharedBus: types.VirtualSCSISharingNoSharing, ScsiCtlrUnitNumber: 7,
	}}
}

func diskDevice(device model.Device, ordinal int) *types.VirtualDisk {
	disk := device.File.Disk
	converted := &types.VirtualDisk{
		VirtualDevice: types.VirtualDevice{
			Key: device.Key, ControllerKey: device.ControllerKey, UnitNumber: &device.UnitNumber,
			DeviceInfo: &types.Description{Label: fmt.Sprintf("Hard disk %d", ordinal)},
			Backing:    flatBacking(device.File, device),
		},
		CapacityInKB: disk.CapacityMB << 10, CapacityInBytes: disk.CapacityMB << 20,
	}
	if device.File.SESparse {
		converted.Backing = seSparseBacking(device.File, device)
	}
	if disk.FCD != nil {
		converted.VDiskId = &types.ID{Id: disk.FCD.ID}
	}
	return converted
}

func flatBacking(file *model.File, device model.Device) *types.VirtualDiskFlatVer2BackingInfo {
	if file == nil {
		return nil
	}
	backing := &types.VirtualDiskFlatVer2BackingInfo{
		VirtualDeviceFileBackingInfo: fileBacking(file), DiskMode: device.DiskMode, ThinProvisioned: types.NewBool(true),
		Uuid: file.Disk.UUID, Parent: flatBacking(file.ShownParent(), device), Sharing: device.Sharing,
		ContentId: file.ContentID, KeyId: cryptoKey(file.Disk.KeyID),
	}
	if file.ShownParent() != file.Parent {
		backing.DeltaDiskFormat = string(types.VirtualDiskDeltaDiskFormatNativeFormat)
	}
	return backing
}

func seSparseBacking(file *model.File, device model.Device) *types.VirtualDiskSeSparseBackingInfo {
	if file == nil {
		return nil
	}
	return &types.VirtualDiskSeSparseBackingInfo{
		VirtualDeviceFileBackingInfo: fileBacking(file), DiskMode: device.DiskMode,
		Uuid: file.Disk.UUID, Parent: seSparseBacking(file.Parent, device),
		ContentId: file.ContentID, KeyId: cryptoKey(file.Disk.KeyID),
	}
}

func fileBacking(file *model.File) types.VirtualDeviceFileBackingInfo {
	datastore := datastoreRef(file.Datastore.Ref)
	return types.VirtualDeviceFileBackingInfo{FileName: file.Path(), Datastore: &datastore}
}
