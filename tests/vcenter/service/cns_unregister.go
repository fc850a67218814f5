package service

import (
	cns "github.com/vmware/govmomi/cns/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/wire"
)

func unregister(c *call, request *cns.CnsUnregisterVolume) (operation, error) {
	id, toPlainDisk, err := readUnregister(request)
	if err != nil {
		return operation{}, err
	}
	return onVolume(id, func() error {
		_, err := c.World.Unregister(id, toPlainDisk)
		return err
	}), nil
}

// beginUnregister takes the same arguments as the one-phase call.
func beginUnregister(c *call, request *cns.CnsUnregisterVolume) (operation, error) {
	id, toPlainDisk, err := readUnregister(request)
	if err != nil {
		return operation{}, err
	}
	return operation{volumes: []string{id}, run: func() (any, error) {
		row, err := c.World.BeginUnregister(id, toPlainDisk)
		return batch(writeRow(row)), err
	}}, nil
}

func acknowledgeUnregister(c *call, request *wire.CnsAcknowledgeUnregister) (operation, error) {
	ids := idsOf(request.VolumeIDs)
	return operation{volumes: ids, run: func() (any, error) {
		for _, id := range ids {
			c.World.Acknowledge(id)
		}
		return nil, nil
	}}, nil
}

func queryPendingUnregisters(c *call, _ *wire.CnsQueryPendingUnregisters) (any, error) {
	var rows []*wire.CnsUnregisterVolumeResult
	for _, row := range c.World.Pending {
		rows = append(rows, writeRow(row))
	}
	return rows, nil
}

func readUnregister(request *cns.CnsUnregisterVolume) (id string, toPlainDisk bool, err error) {
	spec, err := only("unregisterSpec", request.UnregisterSpec)
	toPlainDisk = spec.TargetVolumeType == "LEGACY_DISK"
	if err == nil && !toPlainDisk && spec.TargetVolumeType != "FCD" {
		err = model.Invalid("targetVolumeType", "the target is FCD or LEGACY_DISK, not %q", spec.TargetVolumeType)
	}
	return spec.VolumeId.Id, toPlainDisk, err
}

func writeRow(row model.PendingRow) *wire.CnsUnregisterVolumeResult {
	return &wire.CnsUnregisterVolumeResult{
		CnsVolumeOperationResult: resultFor(row.VolumeID), BackingDiskPath: row.Path, DiskUUID: row.DiskUUID,
	}
}
