package service

import (
	"cmp"
	"maps"
	"slices"

	cns "github.com/vmware/govmomi/cns/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/wire"
)

// projection copies one part of a volume into a query's result.
type projection func(from *model.Volume, to *wire.CnsVolume)

var projections = map[string]projection{
	"VOLUME_NAME":            func(v *model.Volume, to *wire.CnsVolume) { to.Name = v.Name },
	"VOLUME_TYPE":            func(v *model.Volume, to *wire.CnsVolume) { to.VolumeType = v.Type },
	"POLICY_ID":              func(v *model.Volume, to *wire.CnsVolume) { to.StoragePolicyID = v.PolicyID },
	"DATASTORE_URL":          func(v *model.Volume, to *wire.CnsVolume) { to.DatastoreURL = v.ListedAt().Datastore.URL },
	"VOLUME_METADATA":        func(v *model.Volume, to *wire.CnsVolume) { to.Metadata = writeMetadata(v.Metadata) },
	"BACKING_OBJECT_DETAILS": func(v *model.Volume, to *wire.CnsVolume) { to.BackingObjectDetails = backingDetails(v) },
	"COMPLIANCE_STATUS":      func(v *model.Volume, to *wire.CnsVolume) { to.ComplianceStatus = v.Compliance() },
	"HEALTH_STATUS":          func(v *model.Volume, to *wire.CnsVolume) { to.HealthStatus = v.Health() },
	"DATASTORE_ACCESSIBILITY_STATUS": func(v *model.Volume, to *wire.CnsVolume) {
		to.DatastoreAccessibilityStatus = "accessible"
		if v.Disk.Running().Datastore.Inaccessible() {
			to.DatastoreAccessibilityStatus = "notAccessible"
		}
	},
}

var (
	// newSelections are the names that an older vCenter may not know.
	newSelections = []string{"DATASTORE_URL", "POLICY_ID", "VOLUME_METADATA"}
	// policySelections are answered by the storage policy service.
	policySelections = []string{"COMPLIANCE_STATUS", "HEALTH_STATUS"}
)

func backingDetails(volume *model.Volume) cns.BaseCnsBackingObjectDetails {
	size := cns.CnsBackingObjectDetails{CapacityInMb: volume.Disk.CapacityMB}
	if volume.Type == model.FileVolume {
		share := cns.CnsFileBackingDetails{CnsBackingObjectDetails: size, BackingFileId: volume.ID}
		return &cns.CnsVsanFileShareBackingDetails{CnsFileBackingDetails: share, Name: volume.Name}
	}
	return &cns.CnsBlockBackingDetails{
		CnsBackingObjectDetails: size, BackingDiskId: volume.ID, BackingDiskPath: volume.ListedAt().Path(),
		AggregatedSnapshotCapacityInMb: volume.Disk.SnapshotMB(),
	}
}

func hideSnapshotSize(_ *model.Volume, to *wire.CnsVolume) {
	if block, isBlock := to.BackingObjectDetails.(*cns.CnsBlockBackingDetails); isBlock {
		block.AggregatedSnapshotCapacityInMb = -1
	}
}

// query is a checked request for volumes.
type query struct {
	filter      model.Filter
	cursor      model.Cursor
	projections []projection
}

func (c *call) readQuery(filter *cns.CnsQueryFilter, selection *cns.CnsQuerySelection) (query, error) {
	q := query{cursor: readCursor(filter.Cursor), filter: model.Filter{
		IDs: idsOf(filter.VolumeIds), Names: filter.Names, ClusterIDs: filter.ContainerClusterIds,
		PolicyID: filter.StoragePolicyId, Labels: readLabels(filter.Labels),
	}}
	for _, datastore := range filter.Datastores {
		q.filter.DatastoreRefs = append(q.filter.DatastoreRefs, datastore.Value)
	}
	if filter.Cursor == nil {
		q.cursor = c.World.DefaultCursor(q.filter)
	}
	names, err := c.selected(selection)
	for _, name := range names {
		q.projections = append(q.projections, projections[name])
	}
	if c.World.Switches.SnapshotSizeUnknown {
		q.projections = append(q.projections, hideSnapshotSize)
	}
	return q, cmp.Or(err, q.filter.Validate(), q.cursor.Validate())
}

// selected lists the parts of a volume that a query gets. Without a selection that is all of them.
func (c *call) selected(selection *cns.CnsQuerySelection) ([]string, error) {
	names := slices.Collect(maps.Keys(projections))
	if selection != nil {
		names = nil
		for _, name := range selection.Names {
			isNew := slices.Contains(newSelections, name)
			if projections[name] == nil || isNew && c.World.Switches.RefuseNewSelections {
				return nil, model.Invalid("selection", "%q is not a selection name", name)
			}
			if !isNew || !c.World.Switches.IgnoreNewSelections {
				names = append(names, name)
			}
		}
	}
	if c.PolicyOutage && slices.ContainsFunc(names, func(name string) bool { return slices.Contains(policySelections, name) }) {
		return nil, model.Refuse("CnsFault", "", "CNS: the storage policy service did not answer")
	}
	return names, nil
}

func readCursor(sent *cns.CnsCursor) model.Cursor {
	if sent == nil {
		return model.FirstPage()
	}
	return model.Cursor{Offset: sent.Offset, Limit: sent.Limit}
}

func writeCursor(cursor model.Cursor) cns.CnsCursor {
	return cns.CnsCursor{Offset: cursor.Offset, Limit: cursor.Limit, TotalRecords: cursor.Total}
}

func (q query) result(volumes []*model.Volume, next model.Cursor) wire.CnsQueryResult {
	result := wire.CnsQueryResult{Volumes: make([]wire.CnsVolume, len(volumes)), Cursor: writeCursor(next)}
	for i, volume := range volumes {
		result.Volumes[i].VolumeID = volumeID(volume.ID)
		for _, project := range q.projections {
			project(volume, &result.Volumes[i])
		}
	}
	return result
}

func queryVolume(c *call, request *wire.CnsQueryVolume) (operation, error) {
	q, err := c.readQuery(request.Filter.GetCnsQueryFilter(), request.Selection)
	return operation{volumes: q.filter.IDs, run: func() (any, error) {
		return q.result(c.World.Query(q.filter, q.cursor)), nil
	}}, err
}

func queryAsync(c *call, request *cns.CnsQueryAsync) (operation, error) {
	q, err := c.readQuery(&request.Filter, request.Selection)
	return operation{volumes: q.filter.IDs, run: func() (any, error) {
		return batch(&wire.CnsAsyncQueryResult{QueryResult: q.result(c.World.Query(q.filter, q.cursor))}), nil
	}}, err
}

func queryAllVolume(c *call, request *cns.CnsQueryAllVolume) (operation, error) {
	q, err := c.readQuery(&request.Filter, &request.Selection)
	return operation{volumes: q.filter.IDs, run: func() (any, error) {
		volumes := c.World.Matching(q.filter)
		total := int64(len(volumes))
		return q.result(volumes, model.Cursor{Offset: total, Limit: total, Total: total}), nil
	}}, err
}
