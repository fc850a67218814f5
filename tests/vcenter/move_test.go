package main

import (
	"testing"

	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/pbm"
	"github.com/vmware/govmomi/pbm/methods"
	pbmtypes "github.com/vmware/govmomi/pbm/types"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/control"
)

func (v *vcenter) datastoreNamed(name string) types.ManagedObjectReference {
	return types.ManagedObjectReference{Type: "Datastore", Value: ask[control.Datastore](v, "datastore/get", fields{"name": name}).Moref}
}

func TestARelocationTakesOneBlockSpecAndFailsAtTheDocumentedLevel(t *testing.T) {
	v := startVCenter(t, "8.0")
	v.newVolume("a")
	spec := cnstypes.NewCnsBlockVolumeRelocateSpec("a", v.datastoreNamed("datastore2"))
	relocate := func(specs ...cnstypes.BaseCnsVolumeRelocateSpec) string {
		return v.finish(v.cns.RelocateVolume(v.Context(), specs...)).how
	}
	v.equal(relocate(spec, spec), "soap InvalidArgument")
	v.equal(relocate(spec.CnsVolumeRelocateSpec), "soap InvalidArgument")
	nowhere := types.ManagedObjectReference{Type: "Datastore", Value: "none"}
	v.equal(relocate(cnstypes.NewCnsBlockVolumeRelocateSpec("a", nowhere)), "volume NotFound")
	v.do("datastore/mount", fields{"name": "datastore2", "host": "esx1", "mode": "readOnly"})
	v.equal(relocate(spec), "volume CnsFault")
	v.do("datastore/mount", fields{"name": "datastore2", "host": "esx1", "mode": "readWrite"})
	v.equal(relocate(spec), "ok")
	v.equal(relocate(spec), "soap AlreadyExists")

	v.do("volume/create", fields{"name": "b", "id": "b", "vm": v.newVM("node").Reference().Value})
	v.do("volume/snapshot", fields{"volume": "b"})
	spec.VolumeId.Id = "b"
	v.equal(relocate(spec), "volume CnsFault")
	v.do("switches", fields{"moveAttachedSnapshots": true})
	v.equal(relocate(spec), "ok")
}

func TestGovmomiChecksAPolicyAndSuspendsADatastore(t *testing.T) {
	v := startVCenter(t, "9.2")
	datastore := v.datastoreNamed("datastore1")
	v.do("datastore/policy", fields{"name": "datastore1", "storagePolicyId": "gold", "compatible": false})
	policies := must(pbm.NewClient(v.Context(), v.vim))
	check := &pbmtypes.PbmCheckCompatibility{
		This: policies.ServiceContent.PlacementSolver, Profile: pbmtypes.PbmProfileId{UniqueId: "gold"},
		HubsToSearch: []pbmtypes.PbmPlacementHub{{HubType: datastore.Type, HubId: datastore.Value}},
	}
	v.equal(len(must(methods.PbmCheckCompatibility(v.Context(), policies, check)).Returnval[0].Error), 1)
	policies.Cookie = nil
	_, err := methods.PbmCheckCompatibility(v.Context(), policies, check)
	v.equal(endingOf(err).how, "soap NotAuthenticated")

	attributes := object.NewCustomFieldsManager(v.vim)
	field := must(attributes.Add(v.Context(), "any", "Datastore", nil, nil))
	v.ok(attributes.Set(v.Context(), datastore, field.Key, "cns.vmware.com/datastoreSuspended"))
	v.equal(ask[control.Datastore](v, "datastore/get", fields{"name": "datastore1"}).Suspended, true)
}
