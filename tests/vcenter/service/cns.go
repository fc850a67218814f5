package service

import (
	"reflect"
	"slices"

	cns "github.com/vmware/govmomi/cns/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
	"volwarden.io/vcenter/wire"
)

// This file holds what all CNS methods share: batches of specs, and batches of results.

type volumeResult = cns.BaseCnsVolumeOperationResult

// only returns the one spec that most methods take.
func only[Spec any](argument string, specs []Spec) (spec Spec, err error) {
	if len(specs) != 1 {
		return spec, model.Invalid(argument, "%s takes exactly one item, not %d", argument, len(specs))
	}
	return specs[0], nil
}

func volumeID(id string) cns.CnsVolumeId {
	return cns.CnsVolumeId{Id: id}
}

func idsOf(volumes []cns.CnsVolumeId) []string {
	ids := make([]string, len(volumes))
	for i, volume := range volumes {
		ids[i] = volume.Id
	}
	return ids
}

// resultFor is the part that every volume's result has.
func resultFor(id string) cns.CnsVolumeOperationResult {
	return cns.CnsVolumeOperationResult{VolumeId: volumeID(id)}
}

func failure(id string, err error) volumeResult {
	return &cns.CnsVolumeOperationResult{VolumeId: volumeID(id), Fault: wire.Localized(model.AsFault(err))}
}

func batch(results ...volumeResult) cns.CnsVolumeOperationBatchResult {
	return cns.CnsVolumeOperationBatchResult{VolumeResults: results}
}

// failedBatch is the result of a task whose one volume failed.
func failedBatch(volumes []string, err error) cns.CnsVolumeOperationBatchResult {
	if len(volumes) == 0 {
		return batch(failure("", err))
	}
	return batch(failure(volumes[0], err))
}

// batchOutcome names the first fault in a batch.
func batchOutcome(results cns.CnsVolumeOperationBatchResult) string {
	for _, result := range results.VolumeResults {
		if fault := result.GetCnsVolumeOperationResult().Fault; fault != nil {
			return reflect.TypeOf(fault.Fault).Elem().Name()
		}
	}
	return sim.OK
}

// onVolume is an operation whose result has nothing but the volume's id.
func onVolume(id string, run func() error) operation {
	return operation{volumes: []string{id}, run: func() (any, error) {
		result := resultFor(id)
		return batch(&result), run()
	}}
}

func createVolume(c *call, request *cns.CnsCreateVolume) (operation, error) {
	spec, err := only("createSpecs", request.CreateSpecs)
	if err != nil {
		return operation{}, err
	}
	op, register, err := c.planRegistration(spec)
	if err != nil {
		return op, err
	}
	metadata, err := readMetadata(spec.Metadata)
	if err != nil {
		return op, err
	}
	record := model.Record{Metadata: metadata, Name: spec.Name, Type: spec.VolumeType, PolicyID: policyOf(spec.Profile)}
	op.privileges = privilegesToRegister(record)
	op.run = func() (any, error) {
		volume, err := register(record)
		if err != nil {
			return nil, err
		}
		placement := cns.CnsPlacementResult{Datastore: datastoreRef(volume.Disk.Running().Datastore.Ref)}
		return batch(&cns.CnsVolumeCreateResult{
			CnsVolumeOperationResult: resultFor(volume.ID), Name: volume.Name,
			PlacementResults: []cns.CnsPlacementResult{placement},
		}), nil
	}
	return op, record.Validate()
}

// registration makes a volume of something that exists.
type registration func(model.Record) (*model.Volume, error)

func (c *call) planRegistration(spec cns.CnsVolumeCreateSpec) (operation, registration, error) {
	var id, folderURL string
	switch backing := spec.BackingObjectDetails.(type) {
	case *cns.CnsBlockBackingDetails:
		id, folderURL = backing.BackingDiskId, backing.BackingDiskUrlPath
	case *cns.CnsVsanFileShareBackingDetails:
		id = backing.BackingFileId
	}
	_, block := spec.BackingObjectDetails.(*cns.CnsBlockBackingDetails)
	switch {
	case block != (spec.VolumeType == model.BlockVolume):
		return operation{}, nil, model.Invalid("backingObjectDetails", "the backing is not that of a %s volume", spec.VolumeType)
	case len(spec.Profile) > 1:
		return operation{}, nil, model.Invalid("profile", "a volume has at most one profile")
	case block && id == "" && folderURL == "" && c.fromDriver:
		return c.planProvision(spec)
	case (id == "") == (folderURL == ""):
		return operation{}, nil, model.Invalid("backingObjectDetails",
			"give the id or the URL of what exists, and not both: the simulator makes a disk only for the CSI driver")
	case len(spec.Datastores) > 0:
		return operation{}, nil, model.Invalid("datastores", "an existing disk takes no datastores")
	case id != "":
		byID := func(record model.Record) (*model.Volume, error) { return c.World.RegisterByID(id, record) }
		return operation{volumes: []string{id}}, byID, nil
	}
	return c.planRegistrationByURL(folderURL, spec.VolumeId)
}

func (c *call) planRegistrationByURL(folderURL string, wanted *cns.CnsVolumeId) (operation, registration, error) {
	datastorePath, err := c.pathOfURL(folderURL)
	volumes, wantedID := c.volumeAt(datastorePath), ""
	if wanted != nil {
		wantedID = wanted.Id
		volumes = slices.Compact(append(volumes, wantedID))
	}
	return operation{volumes: volumes}, func(record model.Record) (*model.Volume, error) {
		file, err := c.World.File(datastorePath)
		if err != nil {
			return nil, model.Refuse("NotFound", wantedID, "%v", err)
		}
		breaches := file.RegisterBreaches()
		volume, err := c.World.RegisterFile(file, wantedID, record)
		return volume, c.committed(breaches, err)
	}, err
}

func updateMetadata(c *call, request *cns.CnsUpdateVolumeMetadata) (operation, error) {
	spec, err := only("updateSpecs", request.UpdateSpecs)
	if err != nil {
		return operation{}, err
	}
	id := spec.VolumeId.Id
	update, err := readMetadata(spec.Metadata)
	if volume := c.World.Listed(id); err == nil && volume != nil {
		err = update.Validate(volume.Type)
	}
	op := onVolume(id, func() error { return c.World.UpdateMetadata(id, update) })
	op.privileges = c.privilegesToWrite(id)
	return op, err
}

func deleteVolume(c *call, request *cns.CnsDeleteVolume) (operation, error) {
	volume, err := only("volumeIds", request.VolumeIds)
	op := onVolume(volume.Id, func() error { return c.World.DeleteVolume(volume.Id, request.DeleteDisk) })
	op.volumes, op.privileges = idsOf(request.VolumeIds), c.privilegesToWrite(volume.Id)
	if request.DeleteDisk && !c.fromDriver {
		op.breaches = []model.Breach{model.Breached("S1", "sent deleteDisk=true for %v", op.volumes)}
	}
	return op, err
}
