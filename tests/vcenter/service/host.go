package service

import (
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// The CSI driver provisions on the datastores that its nodes' hosts have and its user may write to.

func hostObject(world *model.World, host *model.Host) *mo.HostSystem {
	object := &mo.HostSystem{ManagedEntity: entity(hostRef(host), host.Name, &hostFolder)}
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
