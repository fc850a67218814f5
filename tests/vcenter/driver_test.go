package main

import (
	"context"
	"net/url"
	"testing"

	"github.com/vmware/govmomi/cns"
	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/pbm"
	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vapi/tags"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/control"
)

// These tests make the calls that the CSI driver makes and Volwarden does not.

func (v *vcenter) actAsDriver() {
	v.vim.UserAgent = "k8s-csi-useragent-sandbox"
	v.cns = must(cns.NewClient(v.Context(), v.vim))
}

func TestTheDriverFindsDatastoresAndAPolicyAndProvisionsAndRestores(t *testing.T) {
	v := startVCenter(t, "9.2")
	ctx := t.Context()
	v.actAsDriver()
	var host mo.HostSystem
	found := must(v.newVM("node-1").HostSystem(ctx))
	v.ok(found.Properties(ctx, found.Reference(), []string{"datastore"}, &host))
	v.equal(len(host.Datastore), 3)
	granted := must(object.NewAuthorizationManager(v.vim).HasUserPrivilegeOnEntities(
		ctx, host.Datastore, v.User, []string{"Datastore.FileManagement"}))
	v.equal(granted[2].PrivAvailability[0].IsGranted, true)
	policy := must(must(pbm.NewClient(ctx, v.vim)).ProfileIDByName(ctx, "vSAN Default Storage Policy"))

	create := func(id string, source cnstypes.BaseCnsVolumeSource) string {
		size := cnstypes.CnsBackingObjectDetails{CapacityInMb: 64}
		return v.finish(v.cns.CreateVolume(ctx, []cnstypes.CnsVolumeCreateSpec{{
			Name: "pvc-" + id, VolumeType: "BLOCK", VolumeId: &cnstypes.CnsVolumeId{Id: id}, Metadata: metadata(),
			Datastores: host.Datastore[1:2], VolumeSource: source,
			BackingObjectDetails: &cnstypes.CnsBlockBackingDetails{CnsBackingObjectDetails: size},
			Profile:              []types.BaseVirtualMachineProfileSpec{&types.VirtualMachineDefinedProfileSpec{ProfileId: policy}},
		}})).how
	}
	v.equal(create("a", nil), "ok")
	v.equal(create("a", nil), "volume CnsVolumeAlreadyExistsFault")
	made := ask[control.Volume](v, "volume/get", fields{"volume": "a"})
	v.equal([]any{made.Datastore, made.CapacityMB, made.StoragePolicyID}, []any{"datastore2", int64(64), policy})

	v.do("token/write", fields{"volume": "a", "token": "kept"})
	snapshot := ask[fields](v, "volume/snapshot", fields{"volume": "a"})["id"].(string)
	v.equal(create("b", &cnstypes.CnsSnapshotVolumeSource{
		VolumeId: cnstypes.CnsVolumeId{Id: "a"}, SnapshotId: cnstypes.CnsSnapshotId{Id: snapshot},
	}), "ok")
	v.equal(v.disk("b").Token, "kept")
}

func TestTheTagServiceNeedsALoginAndHasNoCategories(t *testing.T) {
	v := startVCenter(t, "9.2")
	ctx, manager := t.Context(), tags.NewManager(rest.NewClient(v.vim))
	v.equal(manager.Login(ctx, url.UserPassword(v.User, "wrong")) != nil, true)
	v.ok(manager.Login(ctx, url.UserPassword(v.User, v.Password)))
	v.equal(len(must(manager.ListCategories(ctx))), 0)
	v.ok(manager.Logout(ctx))
	_, err := manager.ListCategories(ctx)
	v.equal(err != nil, true)
}

func TestOnlyTheDriverMayDeleteADisk(t *testing.T) {
	for agent, breaches := range map[string]int{"k8s-csi-useragent-sandbox": 0, "volwarden/1": 1} {
		v := startVCenter(t, "9.2")
		v.newVolume("a")
		v.vim.UserAgent = agent
		client := must(cns.NewClient(t.Context(), v.vim))
		v.equal(v.finish(client.DeleteVolume(t.Context(), []cnstypes.CnsVolumeId{{Id: "a"}}, true)).how, "ok")
		v.equal(len(v.state().Breaches), breaches)
	}
}

func TestACollectorFollowsTheTasksInAListView(t *testing.T) {
	v := startVCenter(t, "9.2")
	ctx := t.Context()
	v.ok(v.vim.UseServiceVersion("vsan"))
	list := must(view.NewManager(v.vim).CreateListView(ctx, nil))
	collector := must(property.DefaultCollector(v.vim).Create(ctx))
	wanted := new(property.WaitFilter).Add(list.Reference(), "Task", []string{"info"}, &types.TraversalSpec{Type: "ListView", Path: "view"})
	filter := must(collector.CreateFilter(ctx, wanted.CreateFilter))

	request := types.WaitForUpdatesEx{This: collector.Reference()}
	next := func() types.ObjectUpdate {
		set := must(methods.WaitForUpdatesEx(ctx, v.vim, &request)).Returnval
		request.Version = set.Version
		return set.FilterSet[0].ObjectSet[0]
	}
	v.newVolume("a")
	rule := v.rule(fields{"method": "CnsUpdateVolumeMetadata", "do": "hold-task"})
	tasks := []types.ManagedObjectReference{must(v.update("a")).Reference(), {Type: "Task", Value: "task-0"}}
	v.equal(must(list.Add(ctx, tasks)), tasks[1:])
	entered := next()
	v.equal(entered.Kind, types.ObjectUpdateKindEnter)
	v.equal(entered.ChangeSet[0].Val.(types.TaskInfo).State, types.TaskInfoStateRunning)

	v.do("fault/release", rule)
	ended := next().ChangeSet[0].Val.(types.TaskInfo)
	v.equal(must(cns.GetTaskResult(ctx, &ended)).GetCnsVolumeOperationResult().VolumeId.Id, "a")
	must(list.Remove(ctx, tasks))
	v.equal(next().Kind, types.ObjectUpdateKindLeave)

	atOnce := request
	atOnce.Options = &types.WaitOptions{MaxWaitSeconds: new(int32)}
	v.equal(must(methods.WaitForUpdatesEx(ctx, v.vim, &atOnce)).Returnval == nil, true)

	// A cancel that comes before the wait is lost, so it is repeated.
	waiting, stop := context.WithCancel(ctx)
	go func() {
		for waiting.Err() == nil {
			_ = collector.CancelWaitForUpdates(waiting)
		}
	}()
	_, err := methods.WaitForUpdatesEx(ctx, v.vim, &request)
	stop()
	v.equal(endingOf(err).how, "soap RequestCanceled")

	v.ok(filter.Destroy(ctx))
	v.ok(list.Destroy(ctx))
	v.ok(collector.Destroy(ctx))
	_, err = methods.WaitForUpdatesEx(ctx, v.vim, &request)
	v.equal(endingOf(err).how, "soap ManagedObjectNotFound")
}
