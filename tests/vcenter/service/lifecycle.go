package service

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// This file holds the calls with which `cargo conformance` makes, drives and deletes its scratch VM and disks.

func poolRef(cluster *model.ComputeCluster) reference {
	return reference{Type: "ResourcePool", Value: "resgroup-" + cluster.Ref}
}

// createVM makes a VM with no disk, on the host that is named.
func createVM(c *call, request *types.CreateVM_Task) (operation, error) {
	config := request.Config
	if request.This != vmFolder {
		return operation{}, model.Refuse("NotSupported", "", "this folder cannot hold VMs")
	}
	if config.Files == nil {
		return operation{}, model.Invalid("config.files", "a VM needs a vmPathName")
	}
	for _, change := range config.DeviceChange {
		if _, isSCSI := change.GetVirtualDeviceConfigSpec().Device.(types.BaseVirtualSCSIController); !isSCSI {
			return operation{}, model.Refuse("NotSupported", "", "the simulator makes a VM with SCSI controllers only")
		}
	}
	showsUUIDs := slices.ContainsFunc(config.ExtraConfig, func(item types.BaseOptionValue) bool {
		option := item.GetOptionValue()
		return option.Key == "disk.EnableUUID" && strings.EqualFold(fmt.Sprint(option.Value), "true")
	})
	op := operation{run: func() (any, error) {
		home, err := c.World.Locate(config.Files.VmPathName)
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(c.World.Hosts, func(host *model.Host) bool {
			return request.Host != nil && *request.Host == hostRef(host) && request.Pool == poolRef(host.Cluster)
		})
		if at < 0 {
			return nil, model.Invalid("host", "the host must be one of the pool's cluster")
		}
		vm, err := c.World.CreateDisklessVM(model.VMSpec{
			Name: config.Name, InstanceUUID: config.InstanceUuid, BIOSUUID: config.Uuid, Datastore: home.Datastore.Name,
		})
		if err != nil {
			return nil, err
		}
		vm.Host = c.World.Hosts[at]
		vm.ShowDiskUUIDs(showsUUIDs)
		return vmRef(vm.Ref), nil
	}}
	if len(config.ExtraConfig) > 0 {
		op.privileges = []string{"VirtualMachine.Config.AdvancedConfig"}
	}
	return op, nil
}

func powerOn(c *call, request *types.PowerOnVM_Task) (operation, error) {
	return c.onVM(request.This, (*model.VM).PowerOn), nil
}

func snapshotVM(c *call, request *types.CreateSnapshot_Task) (operation, error) {
	return operation{vms: []string{request.This.Value}, run: func() (any, error) {
		vm, err := c.World.VM(request.This.Value)
		if err != nil {
			return nil, err
		}
		snapshot, err := c.World.TakeSnapshot(vm, request.Name, "", request.Memory)
		if err != nil {
			return nil, err
		}
		return snapshotRef(snapshot.Ref), nil
	}}, nil
}

func revertVM(c *call, request *types.RevertToSnapshot_Task) (operation, error) {
	return operation{vms: c.vmOf(request.This), run: func() (any, error) {
		snapshot, err := c.World.Snapshot(request.This.Value)
		if err != nil {
			return nil, err
		}
		return nil, c.World.Revert(snapshot)
	}}, nil
}

func relocateVM(c *call, request *types.RelocateVM_Task) (operation, error) {
	if request.Spec.Datastore == nil {
		return operation{}, model.Refuse("NotSupported", "", "the simulator moves only a VM's storage")
	}
	return c.onVM(request.This, func(vm *model.VM) error {
		to, err := c.World.DatastoreAt(request.Spec.Datastore.Value)
		if err != nil {
			return err
		}
		return c.World.MoveStorage(vm, to)
	}), nil
}

func createDisk(c *call, request *types.CreateVirtualDisk_Task) (operation, error) {
	spec, isFile := request.Spec.(*types.FileBackedVirtualDiskSpec)
	if !isFile {
		return operation{}, model.Invalid("spec", "a new disk needs a FileBackedVirtualDiskSpec")
	}
	return operation{run: func() (any, error) {
		location, err := c.World.Vacant(request.Name)
		if err != nil {
			return nil, err
		}
		return c.World.CreateDisk(location, spec.CapacityKb>>10, "").Running().Path(), nil
	}}, checkDatacenter(request.Datacenter)
}

// deleteDisk deletes one file of a chain. Only a running VM's lock stops it.
func deleteDisk(c *call, request *types.DeleteVirtualDisk_Task) (operation, error) {
	return operation{volumes: c.volumeAt(request.Name), breaches: c.deletes(request.Name), run: func() (any, error) {
		file, err := c.World.File(request.Name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(file.Disk.AttachedTo(), func(vm *model.VM) bool { return vm.On }) {
			return nil, model.Refuse("FileLocked", request.Name, "a running VM has %s open", request.Name)
		}
		file.Delete()
		return nil, nil
	}}, checkDatacenter(request.Datacenter)
}

func deleteFCD(c *call, request *types.DeleteVStorageObject_Task) (operation, error) {
	op, err := c.onFCD(request.Id, request.Datastore, func(disk *model.Disk) (any, error) {
		return nil, c.World.DeleteFCD(disk)
	})
	op.breaches = c.deletes(request.Id.Id)
	return op, err
}

func (c *call) deletes(disk string) []model.Breach {
	if c.fromDriver {
		return nil
	}
	return []model.Breach{model.Breached("S1", "asked to delete the disk %s", disk)}
}

func clearControlFlags(c *call, request *types.ClearVStorageObjectControlFlags) (operation, error) {
	return c.onFCD(request.Id, request.Datastore, func(disk *model.Disk) (any, error) {
		return nil, disk.ClearControlFlags(request.ControlFlags)
	})
}
