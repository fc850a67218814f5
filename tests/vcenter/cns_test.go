package main

import (
	"fmt"
	"strings"
	"testing"

	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/control"
)

func TestQueriesArePagedAndCapped(t *testing.T) {
	v := startVCenter(t, "9.2")
	volumes := []fields{{"name": "foreign", "clusterId": "theirs"}}
	for i := range 1100 {
		volumes = append(volumes, fields{"name": fmt.Sprint("pv-", i), "clusterId": "ours"})
	}
	ids := ask[struct{ IDs []string }](v, "volume/load", fields{"volumes": volumes}).IDs
	page := func(cursor *cnstypes.CnsCursor) []int64 {
		result := must(v.cns.QueryVolume(t.Context(), &cnstypes.CnsQueryFilter{ContainerClusterIds: []string{"ours"}, Cursor: cursor}))
		return []int64{int64(len(result.Volumes)), result.Cursor.Offset, result.Cursor.TotalRecords}
	}
	v.equal(page(nil), []int64{100, 100, 1100})
	v.equal(page(&cnstypes.CnsCursor{Limit: 5000}), []int64{1000, 1000, 1100})
	v.equal(page(&cnstypes.CnsCursor{Offset: 1000, Limit: 1000}), []int64{100, 1100, 1100})

	var byID cnstypes.CnsQueryFilter
	for _, id := range ids[:1000] {
		byID.VolumeIds = append(byID.VolumeIds, cnstypes.CnsVolumeId{Id: id})
	}
	v.equal(len(must(v.cns.QueryVolume(t.Context(), &byID)).Volumes), 1000)
	v.do("switches", fields{"shortPageById": true})
	v.equal(len(must(v.cns.QueryVolume(t.Context(), &byID)).Volumes), 100)

	_, err := v.cns.QueryVolume(t.Context(), &cnstypes.CnsQueryFilter{VolumeIds: make([]cnstypes.CnsVolumeId, 1001)})
	v.equal(endingOf(err).how, "soap InvalidArgument")
}

func TestASelectionLimitsTheFields(t *testing.T) {
	v := startVCenter(t, "9.2")
	path := v.newVolume("v1").Path
	query := func(selection *cnstypes.CnsQuerySelection) cnstypes.CnsVolume {
		filter := cnstypes.CnsQueryFilter{VolumeIds: []cnstypes.CnsVolumeId{{Id: "v1"}, {Id: "unknown"}}}
		volumes := v.finish(v.cns.QueryVolumeAsync(t.Context(), filter, selection)).result.(*cnstypes.CnsAsyncQueryResult).QueryResult.Volumes
		v.equal(len(volumes), 1)
		return volumes[0]
	}
	id := cnstypes.CnsVolumeId{Id: "v1"}
	v.equal(query(nil).BackingObjectDetails.(*cnstypes.CnsBlockBackingDetails).BackingDiskPath, path)
	v.equal(query(&cnstypes.CnsQuerySelection{}), cnstypes.CnsVolume{VolumeId: id})
	v.equal(query(&cnstypes.CnsQuerySelection{Names: []string{"VOLUME_NAME"}}), cnstypes.CnsVolume{VolumeId: id, Name: "pv-v1"})
}

func TestASelectionMayBeTooNewOrNeedThePolicyService(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	query := func(names ...string) ending {
		return v.finish(v.cns.QueryVolumeAsync(t.Context(), cnstypes.CnsQueryFilter{}, &cnstypes.CnsQuerySelection{Names: names}))
	}
	v.do("switches", fields{"ignoreNewSelections": true})
	volume := query("VOLUME_NAME", "DATASTORE_URL").result.(*cnstypes.CnsAsyncQueryResult).QueryResult.Volumes[0]
	v.equal([]string{volume.Name, volume.DatastoreUrl}, []string{"pv-v1", ""})
	v.do("switches", fields{"refuseNewSelections": true})
	v.equal(query("VOLUME_METADATA").how, "soap InvalidArgument")

	v.do("outage", fields{"on": true, "policyService": true})
	v.equal([]string{query("VOLUME_NAME").how, query("HEALTH_STATUS").how}, []string{"ok", "soap CnsFault"})
	v.equal(v.finish(v.cns.QueryVolumeAsync(t.Context(), cnstypes.CnsQueryFilter{}, nil)).how, "soap CnsFault")
}

func TestAnAttachMustDescribeARegisteredOrEncryptedDiskTruly(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm := v.newVM("web")
	v.equal(v.register("v1", v.newPlainDisk("v1")).how, "ok")
	v.do("disk/set", fields{"volume": "v1", "keyId": "key"})
	const flat = cnstypes.CnsVolumeBackingTypeFlatVer2BackingInfo
	for _, c := range []struct {
		spec cnstypes.CnsVolumeAttachDetachSpec
		want string
	}{
		{cnstypes.CnsVolumeAttachDetachSpec{}, "ok"},
		{cnstypes.CnsVolumeAttachDetachSpec{DiskMode: "persistent"}, "volume CnsFault"},
		{cnstypes.CnsVolumeAttachDetachSpec{BackingTypeName: "VirtualDiskFlatVer2BackingInfo"}, "volume CnsFault"},
		{cnstypes.CnsVolumeAttachDetachSpec{BackingTypeName: flat, VolumeEncrypted: types.NewBool(false)}, "volume CnsFault"},
		{cnstypes.CnsVolumeAttachDetachSpec{BackingTypeName: flat}, "ok"},
	} {
		c.spec.VolumeId.Id, c.spec.Vm = "v1", vm.Reference()
		v.equal(v.finish(v.cns.AttachVolume(t.Context(), []cnstypes.CnsVolumeAttachDetachSpec{c.spec})).how, c.want)
		v.do("vm/detach", fields{"vm": "web", "volume": "v1"})
	}
}

func TestMetadataIsMergedPerEntityAndArrivesUnchanged(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.do("volume/metadata", fields{"volume": "v1", "entities": []fields{
		{"type": "POD", "name": "old"}, {"type": "POD", "name": "old", "clusterId": "theirs"},
	}})
	gone, text := entity("POD", "old"), `<a & "b"> 日本語`
	gone.Delete = true
	v.equal(v.finish(v.update("v1", gone, entity("PERSISTENT_VOLUME", "pv", types.KeyValue{Key: "k", Value: text}))).how, "ok")

	entities := ask[control.Volume](v, "volume/get", fields{"volume": "v1"}).Entities
	v.equal([]any{len(entities), entities[0].ClusterID, entities[1].Labels["k"]}, []any{2, "theirs", text})
}

func TestMetadataPastALimitIsRefused(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.do("volume/create", fields{"name": "share", "id": "file:1", "type": "FILE", "clusterId": "ours"})
	labelled := func(count, keyBytes, valueBytes int) string {
		var labels []types.KeyValue
		for i := range count {
			labels = append(labels, types.KeyValue{Key: fmt.Sprintf("%0*d", keyBytes, i), Value: strings.Repeat("v", valueBytes)})
		}
		return v.finish(v.update("v1", entity("PERSISTENT_VOLUME", "pv", labels...))).how
	}
	v.equal(labelled(32, 319, 63), "ok")
	v.equal(labelled(33, 2, 1), "soap InvalidArgument")
	v.equal(labelled(1, 320, 1), "soap InvalidArgument")
	v.equal(labelled(1, 1, 64), "soap InvalidArgument")

	v.equal(v.finish(v.update("v1", entity("POD", "a"), entity("POD", "b"))).how, "soap InvalidArgument")
	v.equal(v.finish(v.update("file:1", entity("POD", "a"), entity("POD", "b"))).how, "ok")
	v.equal(v.finish(v.update("v1")).how, "volume InvalidArgument")
	v.equal(v.finish(v.update("unknown", entity("POD", "a"))).how, "volume NotFound")
}

func TestEachWriteTakesOneVolume(t *testing.T) {
	v := startVCenter(t, "9.2")
	ctx := t.Context()
	for _, ended := range []ending{
		v.finish(v.cns.UpdateVolumeMetadata(ctx, make([]cnstypes.CnsVolumeMetadataUpdateSpec, 2))),
		v.finish(v.cns.DeleteVolume(ctx, make([]cnstypes.CnsVolumeId, 2), false)),
		v.finish(v.cns.DetachVolume(ctx, make([]cnstypes.CnsVolumeAttachDetachSpec, 2))),
		v.finish(v.cns.CreateSnapshots(ctx, make([]cnstypes.CnsSnapshotCreateSpec, 2))),
		v.finish(v.cns.DeleteSnapshots(ctx, make([]cnstypes.CnsSnapshotDeleteSpec, 2))),
		v.finish(v.cns.UnregisterVolume(ctx, make([]cnstypes.CnsUnregisterVolumeSpec, 2))),
		v.finish(v.cns.CreateVolume(ctx, nil)),
	} {
		v.equal(ended.how, "soap InvalidArgument")
	}
}

func TestAttachAndDetachChangeTheVMsDevices(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm, volume := v.newVM("web"), v.newVolume("v1")
	specs := func(vm *object.VirtualMachine) []cnstypes.CnsVolumeAttachDetachSpec {
		return []cnstypes.CnsVolumeAttachDetachSpec{{VolumeId: cnstypes.CnsVolumeId{Id: "v1"}, Vm: vm.Reference()}}
	}
	v.do("disk/set", fields{"volume": "v1", "changeTracking": true})
	tracked := v.finish(v.cns.AttachVolume(t.Context(), specs(vm)))
	v.equal(faultAt("cause", tracked.fault.(*cnstypes.CnsFault).FaultCause.Fault).how, "cause InvalidState")
	v.do("disk/set", fields{"volume": "v1", "changeTracking": false})

	v.equal(v.finish(v.cns.AttachVolume(t.Context(), specs(vm))).result.(*cnstypes.CnsVolumeAttachResult).DiskUUID, volume.DiskUUID)
	v.equal(must(vm.Device(t.Context())).FindByKey(firstDataDisk).(*types.VirtualDisk).VDiskId.Id, "v1")
	v.equal(v.finish(v.cns.AttachVolume(t.Context(), specs(v.newVM("db")))).how, "volume ResourceInUse")

	v.equal(v.finish(v.cns.DetachVolume(t.Context(), specs(vm))).how, "ok")
	v.equal(v.disk("v1").AttachedTo, []string{})
	v.do("vm/destroy", fields{"vm": "web"})
	v.equal(v.finish(v.cns.DetachVolume(t.Context(), specs(vm))).fault.(*types.ManagedObjectNotFound).Obj, vm.Reference())
}

func TestASnapshotThatCNSFailedToRecordExistsUnseen(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	id := cnstypes.CnsVolumeId{Id: "v1"}
	create := func() ending {
		return v.finish(v.cns.CreateSnapshots(t.Context(), []cnstypes.CnsSnapshotCreateSpec{{VolumeId: id, Description: "ours"}}))
	}
	recorded := create().result.(*cnstypes.CnsSnapshotCreateResult).Snapshot
	v.rule(fields{"method": "CnsCreateSnapshots", "when": "after", "do": "volume-fault", "fault": fields{"type": "CnsSnapshotCreatedFault"}})
	unrecorded := create().fault.(*cnstypes.CnsSnapshotCreatedFault).SnapshotId

	stored := v.state().Volumes[0].Snapshots
	v.equal([]any{stored[1].ID, stored[1].Recorded}, []any{unrecorded.Id, false})
	filter := cnstypes.CnsSnapshotQueryFilter{SnapshotQuerySpecs: []cnstypes.CnsSnapshotQuerySpec{{VolumeId: id}}}
	listed := v.finish(v.cns.QuerySnapshots(t.Context(), filter)).result.(cnstypes.CnsSnapshotQueryResult).Entries
	v.equal([]any{len(listed), listed[0].Snapshot}, []any{1, recorded})

	remove := func(snapshot cnstypes.CnsSnapshotId) string {
		return v.finish(v.cns.DeleteSnapshots(t.Context(), []cnstypes.CnsSnapshotDeleteSpec{{VolumeId: id, SnapshotId: snapshot}})).how
	}
	v.equal(remove(unrecorded), "volume NotFound")
	v.equal(remove(recorded.SnapshotId), "ok")
	v.equal(len(v.state().Volumes[0].Snapshots), 1)
}

func TestACNSResultNeedsTheVsanVersion(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	task := must(v.update("v1", entity("POD", "p")))
	v.equal(must(v.taskInfo(task)).Result != nil, true)
	v.equal(must(v.taskInfo(object.NewTask(v.vim, task.Reference()))).Result, nil)
}
