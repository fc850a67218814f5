package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/control"
)

func (v *vcenter) all(kind string, properties []string, into any) {
	v.Helper()
	container := must(view.NewManager(v.vim).CreateContainerView(v.Context(), v.vim.ServiceContent.RootFolder, []string{kind}, true))
	v.ok(container.Retrieve(v.Context(), []string{kind}, properties, into))
	v.ok(container.Destroy(v.Context()))
}

func TestAViewListsMoreVMsThanFitOnAPage(t *testing.T) {
	v := startVCenter(t, "9.2")
	for i := range 151 {
		v.newVM(fmt.Sprint("vm", i))
	}
	v.do("vm/destroy", fields{"vm": "vm0"})
	var vms []mo.VirtualMachine
	v.all("VirtualMachine", []string{"name", "snapshot"}, &vms)
	v.equal([]any{len(vms), vms[149].Name, v.state().Calls.ByMethod["ContinueRetrievePropertiesEx"]}, []any{150, "vm150", 1})
}

func TestAVMIsFoundByEitherUUIDUntilItIsDestroyed(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm := ask[control.VM](v, "vm/create", fields{"name": "web"})
	find := func(uuid string, instance bool) object.Reference {
		return must(object.NewSearchIndex(v.vim).FindByUuid(t.Context(), nil, uuid, true, &instance))
	}
	found := find(vm.InstanceUUID, true).(*object.VirtualMachine)
	v.equal([]any{find(vm.BIOSUUID, false).Reference().Value, find(vm.BIOSUUID, true)}, []any{vm.Moref, nil})
	v.do("vm/destroy", fields{"vm": "web"})
	v.equal(find(vm.InstanceUUID, true), nil)
	_, err := found.Device(t.Context())
	v.equal(endingOf(err).how, "soap ManagedObjectNotFound")
}

func TestASnapshotShowsTheBaseAndTheVMADeltaOverIt(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm, base := v.newVM("web"), v.newPlainDisk("v1")
	v.do("switches", fields{"seSparseDeltas": true})
	v.do("vm/add-disk", fields{"vm": "web", "path": base})
	v.do("vm/snapshot", fields{"vm": "web", "name": "one"})

	live := must(vm.Device(t.Context())).FindByKey(firstDataDisk).GetVirtualDevice().Backing.(*types.VirtualDiskSeSparseBackingInfo)
	v.equal([]string{live.Parent.FileName, live.Uuid}, []string{base, v.disk("v1").DiskUUID})
	var snapshot mo.VirtualMachineSnapshot
	v.ok(vm.Properties(t.Context(), *must(vm.FindSnapshot(t.Context(), "one")), []string{"config.hardware.device"}, &snapshot))
	frozen := object.VirtualDeviceList(snapshot.Config.Hardware.Device).FindByKey(firstDataDisk)
	v.equal(frozen.GetVirtualDevice().Backing.(*types.VirtualDiskFlatVer2BackingInfo).FileName, base)

	v.equal(v.finish(vm.RemoveSnapshot(t.Context(), "one", false, types.NewBool(false))).how, "ok")
	v.equal(v.state().VMs[0].ConsolidationNeeded, true)
	consolidation := must(methods.ConsolidateVMDisks_Task(t.Context(), v.vim, &types.ConsolidateVMDisks_Task{This: vm.Reference()}))
	v.equal(v.finish(object.NewTask(v.vim, consolidation.Returnval), nil).how, "ok")
	v.equal(v.disk("v1").Path, base)
}

func TestAnFCDShowsItsConsumerAndFlagsOnItsOwnDatastoreOnly(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm := ask[control.VM](v, "vm/create", fields{"name": "node"})
	v.newVolume("v1")
	v.do("vm/attach", fields{"vm": "node", "volume": "v1"})
	v.do("disk/set", fields{"volume": "v1", "changeTracking": true, "linkedClone": true})
	var datastores []mo.Datastore
	v.all("Datastore", []string{"vm"}, &datastores)
	v.equal([]int{len(datastores[0].Vm), len(datastores[1].Vm)}, []int{1, 0})

	request := types.RetrieveVStorageObject{This: *v.vim.ServiceContent.VStorageObjectManager, Id: types.ID{Id: "v1"}, Datastore: datastores[0].Self}
	config := must(methods.RetrieveVStorageObject(t.Context(), v.vim, &request)).Returnval.Config
	v.equal([]any{config.ConsumerId[0].Id, *config.ChangedBlockTrackingEnabled}, []any{vm.InstanceUUID, true})
	v.equal(config.Backing.(*types.BaseConfigInfoDiskFileBackingInfo).Parent != nil, true)
	request.Datastore = datastores[1].Self
	_, err := methods.RetrieveVStorageObject(t.Context(), v.vim, &request)
	v.equal(endingOf(err).how, "soap NotFound")
}

func TestAFileWithAnAwkwardNameIsListedIdentifiedAndRegistered(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.do("datastore/create", fields{"name": "fast & new"})
	disk := ask[control.Disk](v, "disk/create", fields{"path": "[fast & new] kube vols/a+b #1.vmdk"})
	var datastores []mo.Datastore
	v.all("Datastore", []string{"browser"}, &datastores)
	search := func(folder string, query ...types.BaseFileQuery) ending {
		spec := &types.HostDatastoreBrowserSearchSpec{Query: query, MatchPattern: []string{"*.vmdk"}}
		return v.finish(object.NewHostDatastoreBrowser(v.vim, datastores[3].Browser).SearchDatastore(t.Context(), folder, spec))
	}
	files := search("[fast & new] kube vols", &types.VmDiskFileQuery{}).result.(types.HostDatastoreBrowserSearchResults).File
	v.equal([]any{len(files), files[0].GetFileInfo().Path}, []any{1, "a+b #1.vmdk"})
	v.equal(len(search("[fast & new] kube vols/").result.(types.HostDatastoreBrowserSearchResults).File), 2)
	v.equal(search("[fast & new] elsewhere").how, "task FileNotFound")

	var datacenters []mo.Datacenter
	v.all("Datacenter", []string{"name"}, &datacenters)
	spaced := must(object.NewVirtualDiskManager(v.vim).QueryVirtualDiskUuid(t.Context(), disk.Path, object.NewDatacenter(v.vim, datacenters[0].Self)))
	digits := strings.NewReplacer(" ", "", "-", "")
	v.equal([]any{spaced[:9], digits.Replace(spaced)}, []any{"60 00 C2 ", digits.Replace(disk.DiskUUID)})
	v.equal(v.register("v1", disk.Path).how, "ok")
}

func TestAnInaccessibleDatastoreLooksEmptyAndLosesNothing(t *testing.T) {
	v := startVCenter(t, "9.2")
	path := v.newPlainDisk("v1")
	v.newVolume("v2")
	v.do("datastore/set", fields{"name": "datastore1", "accessible": false})
	var datastores []mo.Datastore
	v.all("Datastore", []string{"summary", "browser"}, &datastores)
	v.equal([]bool{datastores[0].Summary.Accessible, datastores[1].Summary.Accessible}, []bool{false, true})
	browser := object.NewHostDatastoreBrowser(v.vim, datastores[0].Browser)
	v.equal(v.finish(browser.SearchDatastore(t.Context(), "[datastore1] fcd", nil)).how, "task FileNotFound")
	v.equal(v.register("v1", path).how, "volume NotFound")
	v.equal(v.finish(v.update("v2", entity("POD", "p"))).how, "volume NotFound")
	v.equal(v.disk("v1").Lost, false)

	v.do("datastore/set", fields{"name": "datastore1", "accessible": true})
	v.equal(v.register("v1", path).how, "ok")
}
