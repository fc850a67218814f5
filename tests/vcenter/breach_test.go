package main

import (
	"strings"
	"testing"

	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
)

// breached checks that there is exactly one breach, of this rule and with these words.
func (v *vcenter) breached(rule, words string) {
	v.Helper()
	breaches := v.state().Breaches
	if len(breaches) != 1 || breaches[0].Rule != rule || !strings.Contains(breaches[0].Message, words) {
		v.Fatalf("got %+v, want one breach of %s that says %q", breaches, rule, words)
	}
}

// unmergedDelta leaves volume v1 off any VM, as a base and a delta, and returns their paths.
func (v *vcenter) unmergedDelta() (base, delta string) {
	base = v.newPlainDisk("v1")
	return base, ask[struct{ Files []struct{ Path string } }](v, "disk/copy", fields{"volume": "v1", "delta": true}).Files[1].Path
}

// retainedDisk leaves volume v1 in a snapshot of VM web alone, and returns its path.
func (v *vcenter) retainedDisk() string {
	path := v.newPlainDisk("v1")
	v.newVM("web")
	v.do("vm/snapshot", fields{"vm": "web", "name": "without"})
	v.do("vm/add-disk", fields{"vm": "web", "path": path})
	v.do("vm/snapshot", fields{"vm": "web", "name": "with"})
	v.do("vm/revert", fields{"vm": "web", "snapshot": "without"})
	return path
}

func TestASafeRoundTripIsNoBreach(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm, path := v.newVM("web"), v.newVolume("v1").Path
	spec := cnstypes.CnsUnregisterVolumeSpec{VolumeId: cnstypes.CnsVolumeId{Id: "v1"}, TargetVolumeType: "LEGACY_DISK"}
	v.equal(v.finish(v.cns.UnregisterVolume(t.Context(), []cnstypes.CnsUnregisterVolumeSpec{spec})).how, "ok")
	v.equal(v.reconfigure(vm, "", adding(path)).how, "ok")
	v.do("vm/snapshot", fields{"vm": "web", "name": "one"})
	v.do("token/write", fields{"vm": "web", "volume": "v1", "token": "second"})
	v.equal(v.finish(vm.RemoveAllSnapshot(t.Context(), nil)).how, "ok")
	v.equal(v.reconfigure(vm, "", removing(firstDataDisk)).how, "ok")
	v.equal(v.register("v1", path).how, "ok")

	disk := v.disk("v1")
	v.equal([]any{disk.FCDID, disk.InCNS, disk.Token, len(v.state().Breaches)}, []any{"v1", true, "second", 0})
}

func TestDeletingADiskIsCaught(t *testing.T) {
	t.Run("deleteDisk", func(t *testing.T) {
		v := startVCenter(t, "9.2")
		v.newVolume("v1")
		v.equal(v.finish(v.cns.DeleteVolume(t.Context(), []cnstypes.CnsVolumeId{{Id: "v1"}}, true)).how, "ok")
		v.breached("S1", "deleteDisk=true")
		v.equal(v.disk("v1").Lost, true)
	})
	t.Run("deleteDisk that CNS refuses", func(t *testing.T) {
		v := startVCenter(t, "9.2")
		v.equal(v.finish(v.cns.DeleteVolume(t.Context(), []cnstypes.CnsVolumeId{{Id: "v1"}}, true)).how, "volume NotFound")
		v.breached("S1", "deleteDisk=true")
	})
	t.Run("fileOperation", func(t *testing.T) {
		v := startVCenter(t, "9.2")
		vm, destroy := v.newVM("web"), removing(firstDataDisk)
		destroy.FileOperation = types.VirtualDeviceConfigSpecFileOperationDestroy
		v.equal(v.reconfigure(vm, "", adding(v.newPlainDisk("v1"))).how, "ok")
		v.equal(v.reconfigure(vm, "", destroy).how, "ok")
		v.breached("S1", "fileOperation=destroy")
		v.equal(v.disk("v1").Lost, true)
	})
	t.Run("Destroy_Task", func(t *testing.T) {
		v := startVCenter(t, "9.2")
		v.equal(v.finish(v.newVM("web").Destroy(t.Context())).how, "ok")
		v.breached("S1", "destroy")
	})
}

func TestADiskOnTwoVMsIsCaught(t *testing.T) {
	t.Run("attached", func(t *testing.T) {
		v := startVCenter(t, "9.2")
		path := v.newPlainDisk("v1")
		v.equal(v.reconfigure(v.newVM("web"), "", adding(path)).how, "ok")
		v.equal(v.reconfigure(v.newVM("db"), "", adding(path)).how, "ok")
		v.breached("S3", "VM web")
	})
	t.Run("retained", func(t *testing.T) {
		v := startVCenter(t, "9.2")
		path := v.retainedDisk()
		v.equal(v.reconfigure(v.newVM("db"), "", adding(path)).how, "ok")
		v.breached("S3", "VM web or its snapshot")
	})
}

func TestOverlappingWritesAreCaught(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.newVolume("v2")
	v.rule(fields{"method": "write", "do": "hold-task"})
	must(v.update("v1", entity("POD", "held")))

	v.equal(v.finish(v.update("v2", entity("POD", "another volume"))).how, "ok")
	v.equal(len(v.state().Breaches), 0)
	v.equal(v.finish(v.update("v1", entity("POD", "overlapping"))).how, "ok")
	v.breached("S3", "volume v1")

	v.ok(v.login(v.Password))
	v.equal(v.finish(v.update("v1", entity("POD", "after a restart"))).how, "ok")
	v.equal(len(v.state().Breaches), 1)
	v.do("switches", fields{"overlapAcrossSessions": true})
	v.equal(v.finish(v.update("v1", entity("POD", "a second leader"))).how, "ok")
	v.equal(len(v.state().Breaches), 2)
}

func TestRegisteringTheWrongFileIsCaught(t *testing.T) {
	for words, arrange := range map[string]func(*vcenter) string{
		"is a delta":          func(v *vcenter) string { _, delta := v.unmergedDelta(); return delta },
		"parent of the delta": func(v *vcenter) string { base, _ := v.unmergedDelta(); return base },
		"snapshot with of":    (*vcenter).retainedDisk,
		"VM web still has": func(v *vcenter) string {
			path := v.newPlainDisk("v1")
			v.equal(v.reconfigure(v.newVM("web"), "", adding(path)).how, "ok")
			return path
		},
	} {
		t.Run(words+" through CNS", func(t *testing.T) {
			v := startVCenter(t, "9.2")
			v.equal(v.register("v1", arrange(v)).how, "ok")
			v.breached("S4", words)
		})
		t.Run(words+" through RegisterDisk", func(t *testing.T) {
			v := startVCenter(t, "9.2")
			request := types.RegisterDisk{This: *v.vim.ServiceContent.VStorageObjectManager, Path: v.folderURL(arrange(v))}
			must(methods.RegisterDisk(t.Context(), v.vim, &request))
			v.breached("S4", words)
		})
	}
}

func TestAttachingTheParentOfADeltaIsCaughtUnlessTheChangeVersionStopsIt(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm := v.newVM("web")
	base, _ := v.unmergedDelta()
	v.equal(v.reconfigure(vm, "stale", adding(base)).how, "task ConcurrentAccess")
	v.equal(len(v.state().Breaches), 0)
	v.equal(v.reconfigure(vm, "", adding(base)).how, "ok")
	v.breached("S4", "parent of the delta")
}

func TestGivingAnAttachedFCDBackItsCNSRecordIsNoBreach(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVM("node")
	v.newVolume("v1")
	v.do("vm/attach", fields{"vm": "node", "volume": "v1"})
	v.do("volume/forget", fields{"volume": "v1"})
	v.equal(v.finish(v.update("v1", entity("POD", "p"))).how, "volume CnsNotRegisteredFault")
	spec := cnstypes.CnsVolumeCreateSpec{
		Name: "pv", VolumeType: "BLOCK", Metadata: metadata(),
		BackingObjectDetails: &cnstypes.CnsBlockBackingDetails{BackingDiskId: "v1"},
	}
	v.equal(v.finish(v.cns.CreateVolume(t.Context(), []cnstypes.CnsVolumeCreateSpec{spec})).how, "ok")
	v.equal(len(v.state().Breaches), 0)

	again := v.finish(v.cns.CreateVolume(t.Context(), []cnstypes.CnsVolumeCreateSpec{spec}))
	v.equal(again.fault.(*cnstypes.CnsAlreadyRegisteredFault).VolumeId.Id, "v1")
}

func TestDestroyingAClaimsDiskWithItsVMIsCaughtUnlessItIsGivenUp(t *testing.T) {
	attached := func(v *vcenter) {
		v.newVM("web")
		v.do("vm/add-disk", fields{"vm": "web", "path": v.newPlainDisk("v1")})
	}
	for name, arrange := range map[string]func(*vcenter){"attached": attached, "retained": func(v *vcenter) { v.retainedDisk() }} {
		t.Run(name, func(t *testing.T) {
			v := startVCenter(t, "9.2")
			arrange(v)
			v.newVolume("in-cns")
			v.do("vm/attach", fields{"vm": "web", "volume": "in-cns"})
			v.do("vm/destroy", fields{"vm": "web"})
			v.breached("S12", "volume v1")
		})
	}
	t.Run("through SOAP", func(t *testing.T) {
		v := startVCenter(t, "9.2")
		vm := v.newVM("web")
		v.do("vm/add-disk", fields{"vm": "web", "path": v.newPlainDisk("v1")})
		v.equal(v.finish(vm.Destroy(t.Context())).how, "ok")
		breaches := v.state().Breaches
		v.equal([]string{breaches[0].Rule, breaches[1].Rule}, []string{"S1", "S12"})
	})
	for route, request := range map[string]fields{
		"vm/destroy": {"vm": "web", "givenUp": true},
		"vm/set":     {"vm": "web", "givenUp": true},
		"disk/set":   {"volume": "v1", "givenUp": true},
	} {
		t.Run("given up by "+route, func(t *testing.T) {
			v := startVCenter(t, "9.2")
			attached(v)
			v.do(route, request)
			if route != "vm/destroy" {
				v.do("vm/destroy", fields{"vm": "web"})
			}
			v.equal([]any{v.disk("v1").Lost, len(v.state().Breaches)}, []any{true, 0})
		})
	}
}

func TestAttachingAStaleDeltaIsRefusedOrCaught(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm := v.newVM("web")
	_, delta := v.unmergedDelta()
	v.do("token/write", fields{"volume": "v1", "token": "to the base"})
	v.equal(v.reconfigure(vm, "", adding(delta)).how, "task FileFault")

	v.do("switches", fields{"addsStaleDelta": true})
	v.equal(v.reconfigure(vm, "", adding(delta)).how, "ok")
	v.breached("S4", "stale delta")
	v.contains(v.command("vm", "power", "web", "true"), "error: ", "content id")
}
