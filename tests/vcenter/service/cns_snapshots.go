package service

import (
	cns "github.com/vmware/govmomi/cns/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/wire"
)

func createSnapshots(c *call, request *cns.CnsCreateSnapshots) (operation, error) {
	spec, err := only("snapshotSpecs", request.SnapshotSpecs)
	if err != nil {
		return operation{}, err
	}
	id := spec.VolumeId.Id
	var created *model.VolumeSnapshot
	return operation{
		volumes: []string{id},
		cuts:    true,
		run: func() (result any, err error) {
			if created, err = c.World.CreateVolumeSnapshot(id, spec.Description, snapshotIDOf(spec.SnapshotId)); err != nil {
				return nil, err
			}
			return batch(&cns.CnsSnapshotCreateResult{
				CnsSnapshotOperationResult: snapshotResultFor(id), Snapshot: writeSnapshot(id, created),
			}), nil
		},
		spoil: func(fault *model.Fault) {
			if created != nil && fault.Type == "CnsSnapshotCreatedFault" {
				created.Recorded, fault.Snapshot = false, created.ID
			}
		},
	}, nil
}

func deleteSnapshots(c *call, request *cns.CnsDeleteSnapshots) (operation, error) {
	spec, err := only("snapshotDeleteSpecs", request.SnapshotDeleteSpecs)
	if err != nil {
		return operation{}, err
	}
	id := spec.VolumeId.Id
	return operation{volumes: []string{id}, run: func() (any, error) {
		result := &cns.CnsSnapshotDeleteResult{CnsSnapshotOperationResult: snapshotResultFor(id), SnapshotId: spec.SnapshotId}
		return batch(result), c.World.DeleteVolumeSnapshot(id, spec.SnapshotId.Id)
	}}, nil
}

func querySnapshots(c *call, request *cns.CnsQuerySnapshots) (operation, error) {
	specs, cursor := request.SnapshotQueryFilter.SnapshotQuerySpecs, readCursor(request.SnapshotQueryFilter.Cursor)
	if len(specs) > 1 {
		return operation{}, model.Invalid("snapshotQuerySpecs", "a snapshot query takes at most one spec, not %d", len(specs))
	}
	op := operation{run: func() (any, error) {
		var entries []cns.CnsSnapshotQueryResultEntry
		if len(specs) == 1 {
			entries = c.snapshotEntries(specs[0].VolumeId.Id, snapshotIDOf(specs[0].SnapshotId))
		} else {
			for _, volume := range c.World.Volumes {
				entries = append(entries, c.snapshotEntries(volume.ID, "")...)
			}
		}
		page, next := model.Page(entries, c.World.Drifted(cursor, len(specs) == 1))
		return cns.CnsSnapshotQueryResult{Entries: page, Cursor: writeCursor(next)}, nil
	}}
	if len(specs) == 1 {
		op.volumes = []string{specs[0].VolumeId.Id}
	}
	return op, cursor.Validate()
}

// snapshotEntries lists a volume's snapshots, or only the one with wantedID.
func (c *call) snapshotEntries(id, wantedID string) []cns.CnsSnapshotQueryResultEntry {
	volume := c.World.Listed(id)
	if volume == nil {
		fault := model.Refuse("CnsVolumeNotFoundFault", id, "volume %s was not found", id)
		return []cns.CnsSnapshotQueryResultEntry{{Error: wire.Localized(fault)}}
	}
	var entries []cns.CnsSnapshotQueryResultEntry
	for _, snapshot := range c.World.ListedSnapshots(volume) {
		if wantedID == "" || wantedID == snapshot.ID {
			entries = append(entries, cns.CnsSnapshotQueryResultEntry{Snapshot: writeSnapshot(id, snapshot)})
		}
	}
	if wantedID != "" && len(entries) == 0 {
		fault := model.Refuse("CnsSnapshotNotFoundFault", id, "volume %s has no snapshot %s", id, wantedID)
		fault.Snapshot = wantedID
		return []cns.CnsSnapshotQueryResultEntry{{Error: wire.Localized(fault)}}
	}
	return entries
}

func snapshotIDOf(id *cns.CnsSnapshotId) string {
	if id == nil {
		return ""
	}
	return id.Id
}

func snapshotResultFor(id string) cns.CnsSnapshotOperationResult {
	return cns.CnsSnapshotOperationResult{CnsVolumeOperationResult: resultFor(id)}
}

func writeSnapshot(id string, snapshot *model.VolumeSnapshot) cns.CnsSnapshot {
	return cns.CnsSnapshot{
		SnapshotId: cns.CnsSnapshotId{Id: snapshot.ID}, VolumeId: volumeID(id),
		Description: snapshot.Description, CreateTime: snapshot.Created,
	}
}
