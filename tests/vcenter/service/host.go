package service

import (
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// The CSI driver provisions on the datastores that its nodes' hosts have and its user may write to.

// host runs every VM, and has every datastore.
var host = reference{Type: "HostSystem", Value: "host-7"}

func hostObject(world *model.World) *mo.HostSystem {
	object := &mo.HostSystem{ManagedEntity: entity(host, "esx1", &hostFolder)}
	for _, datastore := range world.Datastores {
		object.Datastore = append(object.Datastore, datastoreRef(datastore.Ref))
	}
	return object
}

func hasPrivileges(c *call, request *types.HasUserPrivilegeOnEntities) (any, error) {
	var available []types.PrivilegeAvailability
	for _, privilege := range request.PrivId {
		granted := privilege == "System.Read" || c.Account.Authorize([]string{privilege}) == nil
		available = append(available, types.PrivilegeAvailability{PrivId: privilege, IsGranted: granted})
	}
	var answers []types.EntityPrivilege
	for _, ref := range request.Entities {
		answers = append(answers, types.EntityPrivilege{Entity: ref, PrivAvailability: available})
	}
	return answers, nil
}
