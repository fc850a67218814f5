package main

import (
	"fmt"
	"testing"
	"time"

	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/control"
)

// firstDatastore is where volumes are made by default.
func (v *vcenter) firstDatastore() mo.Datastore {
	var datastores []mo.Datastore
	v.all("Datastore", []string{"summary", "host"}, &datastores)
	return datastores[0]
}

func (v *vcenter) catalog() ([]types.ID, error) {
	request := types.ListVStorageObject{This: *v.vim.ServiceContent.VStorageObjectManager, Datastore: v.firstDatastore().Self}
	reply, err := methods.ListVStorageObject(v.Context(), v.vim, &request)
	if err != nil {
		return nil, err
	}
	return reply.Returnval, nil
}

func (v *vcenter) associations(ids ...string) (*types.RetrieveVStorageObjectAssociationsResponse, error) {
	request := types.RetrieveVStorageObjectAssociations{This: *v.vim.ServiceContent.VStorageObjectManager}
	for _, id := range ids {
		request.Ids = append(request.Ids, types.RetrieveVStorageObjSpec{Id: types.ID{Id: id}, Datastore: v.firstDatastore().Self})
	}
	return methods.RetrieveVStorageObjectAssociations(v.Context(), v.vim, &request)
}

func (v *vcenter) setFlags(id string, flags ...string) string {
	_, err := methods.SetVStorageObjectControlFlags(v.Context(), v.vim, &types.SetVStorageObjectControlFlags{
		This: *v.vim.ServiceContent.VStorageObjectManager, Id: types.ID{Id: id}, Datastore: v.firstDatastore().Self, ControlFlags: flags,
	})
	return endingOf(err).how
}

func (v *vcenter) queried(id string) cnstypes.CnsVolume {
	return must(v.cns.QueryVolume(v.Context(), &cnstypes.CnsQueryFilter{VolumeIds: []cnstypes.CnsVolumeId{{Id: id}}})).Volumes[0]
}

func TestARestoredCopyIsFoundBesideItsOriginal(t *testing.T) {
	v := startVCenter(t, "8.0")
	original := ask[control.VM](v, "vm/create", fields{"name": "node"})
	v.newVM("other")
	found := func(instance bool) int {
		return len(must(object.NewSearchIndex(v.vim).FindAllByUuid(t.Context(), nil, original.BIOSUUID, true, &instance)))
	}
	v.equal([]int{found(false), found(true)}, []int{1, 0})
	v.do("vm/create", fields{"name": "restored", "biosUuid": original.BIOSUUID})
	v.equal(found(false), 2)
}

func TestAVMShowsItsNameHostFlagAndTheAgeOfItsSnapshot(t *testing.T) {
	const name = "<b>\"a\" & 'b'\n\u009b31m"
	v := startVCenter(t, "9.2")
	vm := v.newVM("node")
	read := func() (shown mo.VirtualMachine) {
		v.ok(vm.Properties(t.Context(), vm.Reference(), []string{"name", "runtime.host", "config.flags", "snapshot"}, &shown))
		return shown
	}
	v.equal([]any{*read().Config.Flags.DiskUuidEnabled, *read().Runtime.Host}, []any{true, v.firstDatastore().Host[0].Key})

	v.do("host/create", fields{"name": "esx2"})
	v.do("vm/snapshot", fields{"vm": "node", "name": "nightly", "ageMinutes": 180})
	v.do("vm/set", fields{"vm": "node", "name": name, "host": "esx2", "diskUuidEnabled": false})
	after := read()
	host := must(object.NewHostSystem(v.vim, *after.Runtime.Host).ObjectName(t.Context()))
	v.equal([]any{after.Name, host, after.Config.Flags.DiskUuidEnabled == nil}, []any{name, "esx2", true})
	v.equal(time.Since(after.Snapshot.RootSnapshotList[0].CreateTime).Truncate(time.Hour), 3*time.Hour)
}

func TestADatastoreAndItsVolumesFollowTheHostsPaths(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.newVM("node")
	v.do("host/create", fields{"name": "esx2"})
	shown := func() string {
		datastore := v.firstDatastore()
		text := fmt.Sprint(v.queried("v1").HealthStatus, " ", datastore.Summary.Accessible, " ", datastore.Summary.Capacity>>40)
		for _, mount := range datastore.Host {
			text += fmt.Sprint(" ", *mount.MountInfo.Accessible, ":", mount.MountInfo.InaccessibleReason)
		}
		return text
	}
	v.equal(shown(), "green true 64 true: true:")
	v.do("datastore/set", fields{"name": "datastore1", "accessible": false, "host": "esx1", "reason": "AllPathsDown_Start"})
	v.equal(shown(), "yellow true 64 false:AllPathsDown_Start true:")
	v.contains(v.command("vm", "attach", "node", "v1"), "esx1 does not reach datastore1")
	v.do("datastore/set", fields{"name": "datastore1", "accessible": false, "reason": "PermanentDeviceLoss"})
	v.equal(shown(), "red false 0 false:PermanentDeviceLoss false:PermanentDeviceLoss")
	v.do("datastore/set", fields{"name": "datastore1", "accessible": true})
	v.equal(shown(), "green true 64 true: true:")

	v.do("datastore/fill", fields{"name": "datastore1", "percent": 75})
	v.do("datastore/maintenance", fields{"name": "datastore1", "mode": "inMaintenance"})
	summary := v.firstDatastore().Summary
	v.equal([]any{summary.FreeSpace >> 40, summary.MaintenanceMode}, []any{int64(16), "inMaintenance"})
}

func TestAVolumeShowsItsOwnHealthComplianceAndSize(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.do("volume/set", fields{"volume": "v1", "health": "red"})
	v.do("volume/set", fields{"volume": "v1", "compliance": "outOfDate"})
	v.do("disk/set", fields{"volume": "v1", "capacityMb": 2048})
	shown := v.queried("v1")
	size := shown.BackingObjectDetails.GetCnsBackingObjectDetails().CapacityInMb
	v.equal([]any{shown.HealthStatus, shown.ComplianceStatus, size}, []any{"red", "outOfDate", int64(2048)})
	v.do("disk/delete", fields{"volume": "v1"})
	v.equal(v.queried("v1").HealthStatus, "")
}

func TestTheCatalogHasWhatCNSForgotAndMayKeepWhatIsGone(t *testing.T) {
	v := startVCenter(t, "8.0")
	v.newVolume("forgotten")
	v.newVolume("gone")
	v.newPlainDisk("plain")
	v.do("volume/create", fields{"name": "share", "type": "FILE"})
	v.do("volume/create", fields{"name": "elsewhere", "datastore": "datastore2"})
	v.do("volume/forget", fields{"volume": "forgotten"})
	v.do("disk/delete", fields{"volume": "gone"})
	v.equal(must(v.catalog()), []types.ID{{Id: "forgotten"}})
	v.do("switches", fields{"staleCatalog": true})
	v.equal(must(v.catalog()), []types.ID{{Id: "forgotten"}, {Id: "gone"}})
}

func TestAssociationsNameTheHolderOrAFaultForEachDisk(t *testing.T) {
	v := startVCenter(t, "8.0")
	vm := v.newVM("proxy")
	v.newVM("node")
	v.do("volume/create", fields{"name": "pv", "id": "held", "vm": "proxy", "path": "[datastore1] fcd/held.vmdk"})
	v.equal(v.disk("held").Path, "[datastore1] fcd/held.vmdk")
	v.newVolume("free")
	answers := must(v.associations("held", "free", "absent")).Returnval
	v.equal(answers[0].VmDiskAssociations, []types.VStorageObjectAssociationsVmDiskAssociations{{VmId: vm.Reference().Value, DiskKey: firstDataDisk}})
	v.equal(answers[1], types.VStorageObjectAssociations{Id: types.ID{Id: "free"}})
	v.equal(faultAt("entry", answers[2].Fault.Fault).how, "entry NotFound")
	v.contains(v.command("vm", "attach", "node", "held"), "ResourceInUse")
}

func TestAControlFlagIsSetAloneAndMayNeedADetach(t *testing.T) {
	v := startVCenter(t, "8.0")
	v.newVM("node")
	v.newVolume("v1")
	v.do("vm/attach", fields{"vm": "node", "volume": "v1"})
	v.do("disk/set", fields{"volume": "v1", "keepAfterDeleteVm": false, "changeTracking": true})
	v.equal(v.setFlags("v1", "keepAfterDeleteVM"), "soap InvalidArgument")
	v.do("switches", fields{"flagsNeedDetach": true})
	v.equal([]any{v.setFlags("v1", "keepAfterDeleteVm"), v.disk("v1").KeepAfterDeleteVM}, []any{"soap InvalidState", false})
	v.do("vm/detach", fields{"vm": "node", "volume": "v1"})
	v.equal([]any{v.setFlags("v1", "keepAfterDeleteVm"), v.disk("v1").KeepAfterDeleteVM, v.disk("v1").ChangeTracking}, []any{"ok", true, true})
	v.equal(v.state().Calls.Writes, 3)
}

func TestAReadOnlyUserCannotReadOrFlagDisks(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.do("privileges", fields{"only": []string{"Cns.Searchable"}})
	_, listing := v.catalog()
	_, asking := v.associations("v1")
	const refused = "soap NoPermission"
	v.equal([]string{endingOf(listing).how, endingOf(asking).how, v.setFlags("v1", "keepAfterDeleteVm")}, []string{refused, refused, refused})
	v.equal(v.queried("v1").HealthStatus, "green")
}

func TestTheSnapshotsOfAllVolumesArePaged(t *testing.T) {
	v := startVCenter(t, "8.0")
	for _, id := range []string{"v1", "v2", "v3"} {
		v.newVolume(id)
		v.do("volume/snapshot", fields{"volume": id, "ageMinutes": 120})
	}
	page := func(offset int64) cnstypes.CnsSnapshotQueryResult {
		filter := cnstypes.CnsSnapshotQueryFilter{Cursor: &cnstypes.CnsCursor{Offset: offset, Limit: 2}}
		return v.finish(v.cns.QuerySnapshots(t.Context(), filter)).result.(cnstypes.CnsSnapshotQueryResult)
	}
	first, last := page(0), page(2).Entries
	v.equal([]any{len(first.Entries), first.Cursor.TotalRecords, len(last), last[0].Snapshot.VolumeId.Id}, []any{2, int64(3), 1, "v3"})
	v.equal(time.Since(last[0].Snapshot.CreateTime).Truncate(time.Hour), 2*time.Hour)
	v.do("switches", fields{"pagesSkip": true})
	v.equal(len(page(2).Entries), 0)
}
