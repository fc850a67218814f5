package service

import (
	"slices"

	cns "github.com/vmware/govmomi/cns/types"

	"volwarden.io/vcenter/model"
)

// planProvision is CnsCreateVolume with a new disk, which only the CSI driver asks for.
func (c *call) planProvision(spec cns.CnsVolumeCreateSpec) (operation, registration, error) {
	wanted := model.VolumeSpec{CapacityMB: spec.BackingObjectDetails.GetCnsBackingObjectDetails().CapacityInMb}
	if wanted.CapacityMB <= 0 {
		return operation{}, nil, model.Invalid("capacityInMb", "a new disk needs a size")
	}
	if source, restores := spec.VolumeSource.(*cns.CnsSnapshotVolumeSource); restores {
		wanted.FromSnapshot = source.VolumeId.Id + "+" + source.SnapshotId.Id
	}
	var op operation
	if spec.VolumeId != nil {
		wanted.ID, op.volumes = spec.VolumeId.Id, []string{spec.VolumeId.Id}
	}
	return op, func(record model.Record) (*model.Volume, error) {
		usable := slices.IndexFunc(c.World.Datastores, func(datastore *model.Datastore) bool {
			return !datastore.Inaccessible() && slices.Contains(spec.Datastores, datastoreRef(datastore.Ref))
		})
		if usable < 0 {
			return nil, model.Refuse("CnsFault", wanted.ID, "CNS: none of the datastores can take the volume")
		}
		wanted.Record, wanted.Datastore = record, c.World.Datastores[usable].Name
		return c.World.Provision(wanted)
	}, nil
}
