package service

import (
	"slices"

	cns "github.com/vmware/govmomi/cns/types"

	"volwarden.io/vcenter/model"
)

type attachSpec = cns.CnsVolumeAttachDetachSpec

// backingTypes are those that the model's disks can have.
var backingTypes = []cns.CnsVolumeBackingType{cns.CnsVolumeBackingTypeFlatVer2BackingInfo, cns.CnsVolumeBackingTypeSeSparseBackingInfo}

func attachVolume(c *call, request *cns.CnsAttachVolume) (operation, error) {
	specs := request.AttachSpecs
	if _, err := only("attachSpecs", specs); err != nil && (len(specs) == 0 || !c.World.Switches.BatchAttach) {
		return operation{}, err
	}
	if slices.ContainsFunc(specs, func(spec attachSpec) bool { return spec.Vm != specs[0].Vm }) {
		return operation{}, model.Invalid("attachSpecs", "all the specs of a batch must name one VM")
	}
	op := operation{vms: []string{specs[0].Vm.Value}, run: func() (any, error) {
		var results []volumeResult
		for _, spec := range specs {
			results = append(results, c.attach(spec))
		}
		return batch(results...), nil
	}}
	for _, spec := range specs {
		op.volumes = append(op.volumes, spec.VolumeId.Id)
	}
	return op, nil
}

func (c *call) attach(spec attachSpec) volumeResult {
	id := spec.VolumeId.Id
	vm, err := c.World.VM(spec.Vm.Value)
	if err != nil {
		return failure(id, err)
	}
	var breaches []model.Breach
	if volume := c.World.Listed(id); volume != nil {
		if err := checkHints(spec, volume); err != nil {
			return failure(id, err)
		}
		breaches = volume.Disk.Running().AttachBreaches(vm, spec.Sharing)
	}
	volume, err := c.World.Attach(id, vm, model.Placement{
		ControllerKey: spec.ControllerKey, UnitNumber: spec.UnitNumber, DiskMode: spec.DiskMode, Sharing: spec.Sharing,
	})
	if c.committed(breaches, err) != nil {
		return failure(id, err)
	}
	return &cns.CnsVolumeAttachResult{CnsVolumeOperationResult: resultFor(id), DiskUUID: volume.Disk.UUID}
}

// checkHints holds a spec to what it may say about the disk since 9.1, which CNS trusts instead of looking.
func checkHints(spec attachSpec, volume *model.Volume) error {
	switch {
	case spec == attachSpec{VolumeId: spec.VolumeId, Vm: spec.Vm}:
		return nil // the older form, in which the stock driver attaches static volumes too
	case volume.Static && spec.BackingTypeName == "":
		return model.Refuse("CnsFault", volume.ID, "CNS: volume %s is statically provisioned, so it needs a backingTypeName", volume.ID)
	case spec.BackingTypeName != "" && !slices.Contains(backingTypes, spec.BackingTypeName):
		return model.Refuse("CnsFault", volume.ID, "CNS: volume %s has no backing of type %q", volume.ID, spec.BackingTypeName)
	case volume.Disk.KeyID != "" && spec.VolumeEncrypted != nil && !*spec.VolumeEncrypted:
		return model.Refuse("CnsFault", volume.ID, "CNS: volume %s is encrypted, and its key was not sent to the host", volume.ID)
	}
	return nil
}

func detachVolume(c *call, request *cns.CnsDetachVolume) (operation, error) {
	spec, err := only("detachSpecs", request.DetachSpecs)
	if err != nil {
		return operation{}, err
	}
	op := onVolume(spec.VolumeId.Id, func() error {
		vm, err := c.World.VM(spec.Vm.Value)
		if err != nil {
			return err
		}
		return c.World.Detach(spec.VolumeId.Id, vm)
	})
	op.vms = []string{spec.Vm.Value}
	return op, nil
}
