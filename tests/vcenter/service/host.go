package service

import (
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// The CSI driver provisions on the datastores that its nodes' hosts have and its user may write to.

func hostObject(world *model.World, host *model.Host) *mo.HostSystem {
	cluster := clusterRef(host.Cluster)
	object := &mo.HostSystem{ManagedEntity: entity(hostRef(host), host.Name, &cluster)}
	object.Runtime.ConnectionState = types.HostSystemConnectionStateConnected
	for _, datastore := range world.Datastores {
		if !datastore.MountOn(host).Unmounted {
			object.Datastore = append(object.Datastore, datastoreRef(datastore.Ref))
		}
	}
	return object
}

func clusterObject(world *model.World, cluster *model.ComputeCluster) *mo.ClusterComputeResource {
	object := &mo.ClusterComputeResource{}
	object.ManagedEntity = entity(clusterRef(cluster), cluster.Name, &hostFolder)
	object.ResourcePool = types.NewReference(poolRef(cluster))
	for _, host := range world.Hosts {
		if host.Cluster == cluster {
			object.Host = append(object.Host, hostRef(host))
		}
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
