package service

import (
	"context"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

type reference = types.ManagedObjectReference

var (
	taskManager          = reference{Type: "TaskManager", Value: "TaskManager"}
	authorizationManager = reference{Type: "AuthorizationManager", Value: "AuthorizationManager"}
	fieldManager         = reference{Type: "CustomFieldsManager", Value: "CustomFieldsManager"}
	rootFolder           = reference{Type: "Folder", Value: "group-d1"}
	datacenter           = reference{Type: "Datacenter", Value: "datacenter-2"}
	vmFolder             = reference{Type: "Folder", Value: "group-v3"}
	hostFolder           = reference{Type: "Folder", Value: "group-h4"}
	datastoreFolder      = reference{Type: "Folder", Value: "group-s5"}
	networkFolder        = reference{Type: "Folder", Value: "group-n6"}
)

func vmRef(value string) reference        { return reference{Type: vmType, Value: value} }
func snapshotRef(value string) reference  { return reference{Type: vmSnapshot, Value: value} }
func taskRef(value string) reference      { return reference{Type: "Task", Value: value} }
func datastoreRef(value string) reference { return reference{Type: "Datastore", Value: value} }

func hostRef(host *model.Host) reference { return reference{Type: "HostSystem", Value: host.Ref} }

func clusterRef(cluster *model.ComputeCluster) reference {
	return reference{Type: "ClusterComputeResource", Value: cluster.Ref}
}

func browserRef(datastore *model.Datastore) reference {
	return reference{Type: "HostDatastoreBrowser", Value: "datastoreBrowser-" + datastore.Ref}
}

// inventory shows the model to govmomi's property collector and views.
type inventory struct {
	content    types.ServiceContent
	registry   *simulator.Registry
	datacenter *mo.Datacenter
	vms        *mo.Folder
	datastores *mo.Folder
	sessions   map[string]*simulator.Session

	// published are the model's objects as of version.
	published map[reference]func() mo.Reference
	version   int
}

// live is an object that is made anew for each read, so that it cannot go stale.
type live struct {
	mo.ExtensibleManagedObject
	read func() mo.Reference
}

// Get is the hook by which the property collector reads the object.
func (l *live) Get() mo.Reference { return l.read() }

func newInventory(state *sim.State, tasks *tasks) *inventory {
	i := &inventory{
		content: serviceContent(state.Profile, state.InstanceUUID), registry: simulator.NewRegistry(),
		sessions: map[string]*simulator.Session{},
	}
	simulator.NewServiceInstance(i.context(nil), i.content, *folder(rootFolder, "Datacenters", nil, datacenter))
	// Named only now, or govmomi would have made its own.
	i.content.TaskManager, i.content.AuthorizationManager = &taskManager, &authorizationManager
	i.content.CustomFieldsManager = &fieldManager
	i.publish(fieldManager, func() mo.Reference { return fieldManagerObject(state.World) })
	i.registry.Put(&mo.AuthorizationManager{Self: authorizationManager})
	i.publish(taskManager, func() mo.Reference { return tasks.manager(state) })
	i.datacenter = &mo.Datacenter{
		ManagedEntity: entity(datacenter, model.Datacenter, &rootFolder),
		VmFolder:      vmFolder, HostFolder: hostFolder, DatastoreFolder: datastoreFolder, NetworkFolder: networkFolder,
	}
	i.vms, i.datastores = folder(vmFolder, "vm", &datacenter), folder(datastoreFolder, "datastore", &datacenter)
	for _, object := range []mo.Reference{
		i.datacenter, i.vms, i.datastores,
		folder(hostFolder, "host", &datacenter), folder(networkFolder, "network", &datacenter),
	} {
		i.registry.Put(object)
	}
	return i
}

func serviceContent(profile model.Profile, instanceUUID string) types.ServiceContent {
	manager := func(kind, value string) *reference { return &reference{Type: kind, Value: value} }
	return types.ServiceContent{
		RootFolder:            rootFolder,
		PropertyCollector:     *manager(collector, "propertyCollector"),
		ViewManager:           manager("ViewManager", "ViewManager"),
		SessionManager:        manager("SessionManager", "SessionManager"),
		SearchIndex:           manager("SearchIndex", "SearchIndex"),
		VirtualDiskManager:    manager(diskManager, "virtualDiskManager"),
		VStorageObjectManager: manager(fcdManager, "VStorageObjectManager"),
		About: types.AboutInfo{
			Name: "VMware vCenter Server", FullName: "Simulated vCenter Server " + profile.Version, Vendor: "Volwarden",
			Version: profile.Version, Build: profile.Build, OsType: "linux-x64", ProductLineId: "vpx",
			ApiType: "VirtualCenter", ApiVersion: profile.APIVersion, InstanceUuid: instanceUUID,
		},
	}
}

func entity(ref reference, name string, parent *reference) mo.ManagedEntity {
	return mo.ManagedEntity{ExtensibleManagedObject: mo.ExtensibleManagedObject{Self: ref}, Name: name, Parent: parent}
}

func folder(ref reference, name string, parent *reference, children ...reference) *mo.Folder {
	return &mo.Folder{ManagedEntity: entity(ref, name, parent), ChildEntity: children}
}

func (i *inventory) context(session *simulator.Session) *simulator.Context {
	return &simulator.Context{Context: context.Background(), Map: i.registry, Session: session}
}

// open brings the inventory up to date, and returns the context of the call's session. Without a session the
// collector answers each property with NotAuthenticated in its missingSet.
func (i *inventory) open(c *call) *simulator.Context {
	i.refresh(c.service)
	if !c.Account.IsOpen(c.session) {
		return i.context(nil)
	}
	return i.context(i.sessions[c.session])
}

func (i *inventory) has(c *call, ref reference) bool {
	ctx := i.open(c)
	return i.registry.Get(ref) != nil || ctx.Session != nil && ctx.Session.Registry.Get(ref) != nil
}

// addSession makes room for a session's views, and drops those of sessions that have ended.
func (i *inventory) addSession(account *sim.Account, user types.UserSession) {
	for key, session := range i.sessions {
		if account.IsOpen(key) {
			continue
		}
		for _, view := range session.AllReference("ContainerView") {
			i.registry.RemoveHandler(view.(simulator.RegisterObject))
		}
		delete(i.sessions, key)
	}
	i.sessions[user.Key] = &simulator.Session{UserSession: user, Registry: simulator.NewRegistry(), Map: i.registry}
}

// refresh publishes the VMs, snapshots, hosts, datastores and others' tasks that have come, and withdraws those that have gone.
func (i *inventory) refresh(s *service) {
	if i.version == s.World.InventoryVersion {
		return
	}
	objects := map[reference]func() mo.Reference{}
	i.vms.ChildEntity, i.datastores.ChildEntity = nil, nil
	for _, host := range s.World.Hosts {
		objects[hostRef(host)] = func() mo.Reference { return hostObject(s.World, host) }
		objects[clusterRef(host.Cluster)] = func() mo.Reference { return clusterObject(s.World, host.Cluster) }
	}
	for _, datastore := range s.World.Datastores {
		i.datastores.ChildEntity = append(i.datastores.ChildEntity, datastoreRef(datastore.Ref))
		objects[datastoreRef(datastore.Ref)] = func() mo.Reference { return datastoreObject(s.World, datastore) }
		objects[browserRef(datastore)] = func() mo.Reference { return browserObject(datastore) }
	}
	i.datacenter.Datastore = i.datastores.ChildEntity
	for _, vm := range s.World.VMs {
		i.vms.ChildEntity = append(i.vms.ChildEntity, vmRef(vm.Ref))
		objects[vmRef(vm.Ref)] = func() mo.Reference { return vmObject(vm, s.tasksOf(vm)) }
		for _, snapshot := range vm.Snapshots {
			objects[snapshotRef(snapshot.Ref)] = func() mo.Reference { return snapshotObject(snapshot) }
		}
	}
	for _, task := range s.OtherTasks {
		objects[taskRef(task.Ref)] = func() mo.Reference { return otherTaskObject(task) }
	}
	for ref := range i.published {
		if objects[ref] == nil {
			i.withdraw(ref)
		}
	}
	for ref, read := range objects {
		if i.published[ref] == nil {
			i.publish(ref, read)
		}
	}
	i.published, i.version = objects, s.World.InventoryVersion
}

func (i *inventory) publish(ref reference, read func() mo.Reference) {
	i.registry.Put(&live{mo.ExtensibleManagedObject{Self: ref}, read})
}

func (i *inventory) withdraw(ref reference) {
	i.registry.Remove(i.context(nil), ref)
}
