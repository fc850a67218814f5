package service

import (
	"slices"

	cns "github.com/vmware/govmomi/cns/types"

	"volwarden.io/vcenter/model"
)

type attachSpec = cns.CnsVolumeAttachDetachSpec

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
