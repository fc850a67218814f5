package service

import (
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/wire"
)

// onFCD is an operation on a First Class Disk.
func (c *call) onFCD(id types.ID, datastore reference, run func(*model.Disk) (any, error)) (operation, error) {
	return operation{volumes: []string{id.Id}, run: func() (any, error) {
		disk, err := c.World.FCD(id.Id, datastore.Value)
		if err != nil {
			return nil, err
		}
		return run(disk)
	}}, nil
}

func retrieveFCD(c *call, request *types.RetrieveVStorageObject) (operation, error) {
	return c.onFCD(request.Id, request.Datastore, func(disk *model.Disk) (any, error) {
		return storageObject(disk), nil
	})
}

func listFCDs(c *call, request *types.ListVStorageObject) (any, error) {
	catalog, err := c.World.Catalog(request.Datastore.Value)
	ids := make([]types.ID, len(catalog))
	for i, id := range catalog {
		ids[i].Id = id
	}
	return ids, err
}

// retrieveAssociations answers for each disk, with a fault in place of the VMs for one that it cannot find.
func retrieveAssociations(c *call, request *types.RetrieveVStorageObjectAssociations) (operation, error) {
	op := operation{run: func() (any, error) {
		answers := make([]types.VStorageObjectAssociations, len(request.Ids))
		for i, spec := range request.Ids {
			answers[i].Id = spec.Id
			disk, err := c.World.FCD(spec.Id.Id, spec.Datastore.Value)
			if err != nil {
				answers[i].Fault = wire.Localized(model.AsFault(err))
				continue
			}
			for _, vm := range disk.AttachedTo() {
				holder := types.VStorageObjectAssociationsVmDiskAssociations{VmId: vm.Ref, DiskKey: vm.DeviceOf(disk).Key}
				answers[i].VmDiskAssociations = append(answers[i].VmDiskAssociations, holder)
			}
		}
		return answers, nil
	}}
	for _, spec := range request.Ids {
		op.volumes = append(op.volumes, spec.Id.Id)
	}
	return op, nil
}

func setControlFlags(c *call, request *types.SetVStorageObjectControlFlags) (operation, error) {
	return c.onFCD(request.Id, request.Datastore, func(disk *model.Disk) (any, error) {
		return nil, c.World.SetControlFlags(disk, request.ControlFlags)
	})
}

func retrieveFCDSnapshots(c *call, request *types.RetrieveSnapshotInfo) (operation, error) {
	return c.onFCD(request.Id, request.Datastore, func(disk *model.Disk) (any, error) {
		var info types.VStorageObjectSnapshotInfo
		for _, snapshot := range disk.FCD.Snapshots {
			info.Snapshots = append(info.Snapshots, types.VStorageObjectSnapshotInfoVStorageObjectSnapshot{
				Id: &types.ID{Id: snapshot.ID}, CreateTime: snapshot.Created, Description: snapshot.Description,
			})
		}
		return info, nil
	})
}

func deleteFCDSnapshot(c *call, request *types.DeleteSnapshot_Task) (operation, error) {
	return c.onFCD(request.Id, request.Datastore, func(disk *model.Disk) (any, error) {
		return nil, disk.FCD.DeleteSnapshot(request.SnapshotId.Id)
	})
}

func updateFCDPolicy(c *call, request *types.UpdateVStorageObjectPolicy_Task) (operation, error) {
	return c.onFCD(request.Id, request.Datastore, func(disk *model.Disk) (any, error) {
		c.World.SetPolicy(disk, policyOf(request.Profile))
		return nil, nil
	})
}

func registerDisk(c *call, request *wire.RegisterDisk) (operation, error) {
	datastorePath, err := c.pathOfURL(request.Path)
	wantedID := ""
	if request.ID != nil {
		wantedID = request.ID.Id
	}
	return operation{volumes: c.volumeAt(datastorePath), run: func() (any, error) {
		file, err := c.World.File(datastorePath)
		if err != nil {
			return nil, err
		}
		if err := c.committed(file.RegisterBreaches(), c.World.RegisterDisk(file, request.Name, wantedID)); err != nil {
			return nil, err
		}
		return storageObject(file.Disk), nil
	}}, err
}

func storageObject(disk *model.Disk) types.VStorageObject {
	chain := disk.Running().ShownChain()
	var backing *types.BaseConfigInfoDiskFileBackingInfo
	if disk.LinkedClone {
		backing = fcdBacking(model.Location{Datastore: chain[0].Datastore, Relative: "fcd/clone-source.vmdk"}, nil)
	}
	for i := range chain {
		backing = fcdBacking(chain[len(chain)-1-i].Location, backing)
	}
	backing.KeyId = cryptoKey(disk.KeyID)
	config := types.VStorageObjectConfigInfo{
		BaseConfigInfo: types.BaseConfigInfo{
			Id: types.ID{Id: disk.FCD.ID}, Name: disk.FCD.Name, CreateTime: disk.FCD.Created.UTC(), Backing: backing,
			KeepAfterDeleteVm:           types.NewBool(disk.FCD.KeepAfterDeleteVM),
			RelocationDisabled:          types.NewBool(disk.FCD.RelocationDisabled),
			ChangedBlockTrackingEnabled: types.NewBool(disk.ChangeTracking),
		},
		CapacityInMB: disk.CapacityMB, ConsumptionType: []string{"disk"},
	}
	for _, vm := range disk.AttachedTo() {
		config.ConsumerId = append(config.ConsumerId, types.ID{Id: vm.InstanceUUID})
	}
	return types.VStorageObject{Config: config}
}

func fcdBacking(at model.Location, parent *types.BaseConfigInfoDiskFileBackingInfo) *types.BaseConfigInfoDiskFileBackingInfo {
	backing := &types.BaseConfigInfoDiskFileBackingInfo{ProvisioningType: "thin"}
	backing.Datastore, backing.FilePath = datastoreRef(at.Datastore.Ref), at.Path()
	if parent != nil {
		backing.Parent = parent
	}
	return backing
}
