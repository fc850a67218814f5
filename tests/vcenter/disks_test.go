package main

import (
	"testing"

	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/control"
)

func (v *vcenter) newDatastore(name string) types.ManagedObjectReference {
	created := ask[struct{ Moref string }](v, "datastore/create", fields{"name": name})
	return types.ManagedObjectReference{Type: "Datastore", Value: created.Moref}
}

func (v *vcenter) dataDisk(vm *object.VirtualMachine) *types.VirtualDiskFlatVer2BackingInfo {
	return must(vm.Device(v.Context())).FindByKey(firstDataDisk).(*types.VirtualDisk).Backing.(*types.VirtualDiskFlatVer2BackingInfo)
}

func TestKeysShowOnVMsDevicesAndFCDs(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm, datastore := v.newVM("web"), v.newDatastore("safe")
	v.do("vm/set", fields{"vm": "web", "keyId": "of the VM"})
	v.do("volume/create", fields{"name": "pv", "id": "v1", "datastore": "safe", "keyId": "of the disk"})
	v.do("vm/attach", fields{"vm": "web", "volume": "v1"})

	var read mo.VirtualMachine
	v.ok(vm.Properties(t.Context(), vm.Reference(), []string{"config.keyId"}, &read))
	request := types.RetrieveVStorageObject{This: *v.vim.ServiceContent.VStorageObjectManager, Id: types.ID{Id: "v1"}, Datastore: datastore}
	fcd := must(methods.RetrieveVStorageObject(t.Context(), v.vim, &request)).Returnval.Config.Backing.(*types.BaseConfigInfoDiskFileBackingInfo)
	v.equal([]string{read.Config.KeyId.KeyId, v.dataDisk(vm).KeyId.KeyId, fcd.KeyId.KeyId}, []string{"of the VM", "of the disk", "of the disk"})
}

func TestANativeSnapshotShowsAsAParentOnlyWithTheSwitch(t *testing.T) {
	for _, shown := range []bool{true, false} {
		v := startVCenter(t, "9.2")
		v.do("switches", fields{"nativeSnapshots": true, "nativeShowsParent": shown})
		vm, path := v.newVM("web"), v.newPlainDisk("v1")
		v.do("vm/add-disk", fields{"vm": "web", "path": path})
		v.do("vm/snapshot", fields{"vm": "web", "name": "one"})
		backing := v.dataDisk(vm)
		v.equal([]any{backing.FileName, backing.Parent != nil, backing.DeltaDiskFormat == "nativeFormat"}, []any{path, shown, shown})
	}
}

func TestAPolicyThatARegistrationIgnoredCanBeAppliedAfterwards(t *testing.T) {
	gold := []types.BaseVirtualMachineProfileSpec{&types.VirtualMachineDefinedProfileSpec{ProfileId: "gold"}}
	for ignored, want := range map[bool]string{false: "gold", true: ""} {
		v := startVCenter(t, "9.2")
		v.do("switches", fields{"registerIgnoresPolicy": ignored})
		datastore := v.newDatastore("fast")
		v.do("disk/create", fields{"path": "[fast] a/a.vmdk"})
		v.equal(v.finish(v.cns.CreateVolume(t.Context(), []cnstypes.CnsVolumeCreateSpec{{
			Name: "pv", VolumeType: "BLOCK", VolumeId: &cnstypes.CnsVolumeId{Id: "v1"}, Metadata: metadata(), Profile: gold,
			BackingObjectDetails: &cnstypes.CnsBlockBackingDetails{BackingDiskUrlPath: v.folderURL("[fast] a/a.vmdk")},
		}})).how, "ok")
		policy := func() string { return ask[control.Volume](v, "volume/get", fields{"volume": "v1"}).StoragePolicyID }
		v.equal(policy(), want)

		task := must(methods.UpdateVStorageObjectPolicy_Task(t.Context(), v.vim, &types.UpdateVStorageObjectPolicy_Task{
			This: *v.vim.ServiceContent.VStorageObjectManager, Id: types.ID{Id: "v1"}, Datastore: datastore, Profile: gold,
		})).Returnval
		v.equal([]string{v.finish(object.NewTask(v.vim, task), nil).how, policy()}, []string{"ok", "gold"})
	}
}

func TestAPlusInAURLIsASpaceUnlessItIsTakenLiterally(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newDatastore("datastore (1)")
	const path = "[datastore (1)] a/a.vmdk"
	v.do("disk/create", fields{"path": path})
	v.do("switches", fields{"plusIsLiteral": true})
	v.equal(v.register("v1", path).how, "volume NotFound")
	v.do("switches", fields{"plusIsLiteral": false})
	v.equal(v.register("v1", path).how, "ok")
}

func TestACallNeedsThePrivilegesOfItsMethodAndArguments(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm, path := v.newVM("web"), v.newPlainDisk("v1")
	v.do("disk/set", fields{"volume": "v1", "keyId": "key"})
	v.do("volume/create", fields{"name": "share", "id": "file:1", "type": "FILE"})
	granted := []string{}
	for _, step := range []struct {
		lacks string
		call  func() ending
	}{
		{"VirtualMachine.Config.AddExistingDisk", func() ending { return v.reconfigure(vm, "", adding(path)) }},
		{"Cryptographer.AddDisk", func() ending { return v.reconfigure(vm, "", adding(path)) }},
		{"VirtualMachine.State.RemoveSnapshot", func() ending { return v.finish(vm.RemoveAllSnapshot(t.Context(), nil)) }},
		{"Host.Config.Storage", func() ending { return v.finish(v.update("file:1", entity("POD", "p"))) }},
		{"Datastore.FileManagement", func() ending { return v.register("v1", path) }},
	} {
		v.do("privileges", fields{"only": granted})
		v.equal(step.call().fault.(*types.NoPermission).PrivilegeId, step.lacks)
		granted = append(granted, step.lacks)
	}
	v.equal(v.reconfigure(vm, "", adding(path)).how, "ok")
	v.do("privileges", nil)
	v.equal(v.reconfigure(vm, "", removing(firstDataDisk)).how, "ok")
}

func TestALostHostHidesWorkThatIsDoneOrStillToLand(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm, path := v.newVM("web"), v.newPlainDisk("v1")
	late := v.rule(fields{"method": "ReconfigVM_Task", "do": "land-late", "fault": fields{"type": "HostNotReachable"}})
	v.equal(v.reconfigure(vm, "", adding(path)).how, "task HostNotReachable")
	v.do("fault/wait", late)
	v.equal(len(v.disk("v1").AttachedTo), 0)
	v.do("fault/release", late)
	for len(v.disk("v1").AttachedTo) == 0 {
		v.ok(t.Context().Err())
	}

	v.do("switches", fields{"hostLostAfterWork": true})
	v.equal(v.reconfigure(vm, "", removing(firstDataDisk)).how, "task HostNotReachable")
	v.equal(len(v.disk("v1").AttachedTo), 0)
}

func TestAnotherUsersTaskRunsUntilItIsEnded(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm := v.newVM("web")
	started := ask[fields](v, "task/start", fields{"method": "CnsAttachVolume", "vm": "web"})
	var manager mo.TaskManager
	var machine mo.VirtualMachine
	v.ok(vm.Properties(t.Context(), *v.vim.ServiceContent.TaskManager, []string{"recentTask"}, &manager))
	v.ok(vm.Properties(t.Context(), vm.Reference(), []string{"recentTask"}, &machine))
	v.equal(machine.RecentTask, manager.RecentTask)

	task := object.NewTask(v.vim, manager.RecentTask[0])
	info := must(v.taskInfo(task))
	v.equal([]any{info.State, info.DescriptionId, info.Reason.(*types.TaskReasonUser).UserName},
		[]any{types.TaskInfoStateRunning, "com.vmware.cns.tasks.attachvolume", `VSPHERE.LOCAL\other`})
	v.do("task/end", started)
	v.equal(must(v.taskInfo(task)).State, types.TaskInfoStateSuccess)
}
