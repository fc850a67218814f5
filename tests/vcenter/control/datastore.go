package control

import (
	"cmp"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var datastoreRoutes = []Route{
	route("host/create", "add a host that has every datastore", createHost),
	route("datastore/create", "add a VMFS, vsan or VVOL datastore", createDatastore),
	route("datastore/get", "show a datastore's space and custom attributes", showDatastore),
	datastoreRoute("datastore/set", "make a datastore accessible (true) or not (false)", setPaths),
	datastoreRoute("datastore/fill", "set how many percent of a datastore are used", fill),
	datastoreRoute("datastore/maintenance", "set a datastore's mode: normal, enteringMaintenance or inMaintenance", setMaintenance),
	datastoreRoute("datastore/space", "set a datastore's size and free space", setSpace),
	datastoreRoute("datastore/mount", "set how a host has a datastore: readWrite, readOnly or unmounted", setMount),
	datastoreRoute("datastore/policy", "say whether a datastore satisfies a storage policy", setPolicyFit),
	datastoreRoute("datastore/attribute", "set a custom attribute of a datastore", setAttribute),
}

// namesDatastore is the part of a request that names a datastore.
type namesDatastore struct {
	Name string `json:"name" control:"required"`
}

func (n namesDatastore) datastore(world *model.World) (*model.Datastore, error) {
	return world.Datastore(n.Name)
}

type datastoreRequest interface {
	datastore(*model.World) (*model.Datastore, error)
}

// datastoreRoute makes a route that acts on the request's datastore.
func datastoreRoute[Request datastoreRequest](path, help string, act func(*model.World, *model.Datastore, Request) error) Route {
	return route(path, help, func(s *sim.State, request Request) (any, error) {
		datastore, err := request.datastore(s.World)
		if err != nil {
			return nil, err
		}
		return nothing{}, act(s.World, datastore, request)
	})
}

func createHost(s *sim.State, request struct {
	Name    string `json:"name" control:"required"`
	Cluster string `json:"cluster"`
}) (any, error) {
	host, err := s.World.CreateHost(request.Name, request.Cluster)
	if err != nil {
		return nil, err
	}
	return map[string]string{"moref": host.Ref, "name": host.Name}, nil
}

func createDatastore(s *sim.State, request struct {
	Name string `json:"name" control:"required"`
	Type string `json:"type"`
}) (any, error) {
	datastore, err := s.World.CreateDatastore(request.Name, cmp.Or(request.Type, "VMFS"))
	if err != nil {
		return nil, err
	}
	return map[string]string{"moref": datastore.Ref, "name": datastore.Name, "url": datastore.URL}, nil
}

func setPaths(world *model.World, datastore *model.Datastore, request struct {
	namesDatastore
	Accessible bool   `json:"accessible" control:"required"`
	Host       string `json:"host"`
	Reason     string `json:"reason"`
}) (err error) {
	var host *model.Host
	if request.Host != "" {
		if host, err = world.Host(request.Host); err != nil {
			return err
		}
	}
	return datastore.SetPaths(host, request.Accessible, request.Reason)
}

func fill(_ *model.World, datastore *model.Datastore, request struct {
	namesDatastore
	Percent uint8 `json:"percent" control:"required"`
}) error {
	return datastore.Fill(request.Percent)
}

func setMaintenance(_ *model.World, datastore *model.Datastore, request struct {
	namesDatastore
	Mode string `json:"mode" control:"required"`
}) error {
	return datastore.SetMaintenance(request.Mode)
}

func setSpace(_ *model.World, datastore *model.Datastore, request struct {
	namesDatastore
	CapacityMB uint32 `json:"capacityMb" control:"required"`
	FreeMB     uint32 `json:"freeMb" control:"required"`
	Unseen     bool   `json:"unseen"`
}) error {
	if request.FreeMB > request.CapacityMB {
		return model.Invalid("freeMb", "a datastore cannot have more free than its capacity")
	}
	datastore.Space = model.Space{CapacityBytes: int64(request.CapacityMB) << 20, FreeBytes: int64(request.FreeMB) << 20}
	if !request.Unseen {
		datastore.Refresh()
	}
	return nil
}

func setMount(world *model.World, datastore *model.Datastore, request struct {
	namesDatastore
	Host string `json:"host" control:"required"`
	Mode string `json:"mode" control:"required"`
}) error {
	host, err := world.Host(request.Host)
	if err != nil {
		return err
	}
	return datastore.SetMount(host, request.Mode)
}

func setPolicyFit(_ *model.World, datastore *model.Datastore, request struct {
	namesDatastore
	PolicyID   string `json:"storagePolicyId" control:"required"`
	Compatible bool   `json:"compatible" control:"required"`
}) error {
	datastore.FailsPolicy[request.PolicyID] = !request.Compatible
	return nil
}

func setAttribute(world *model.World, datastore *model.Datastore, request struct {
	namesDatastore
	Field string `json:"field" control:"required"`
	Value string `json:"value" control:"required"`
}) (err error) {
	field := world.Field(request.Field, "Datastore")
	if field == nil {
		if field, err = world.DefineField(request.Field, "Datastore"); err != nil {
			return err
		}
	}
	return world.SetAttribute(datastore, field.Key, request.Value)
}

// Datastore is a datastore as it is, whatever vCenter last measured.
type Datastore struct {
	Moref         string            `json:"moref"`
	Name          string            `json:"name"`
	URL           string            `json:"url"`
	CapacityBytes int64             `json:"capacityBytes"`
	FreeBytes     int64             `json:"freeBytes"`
	Attributes    map[string]string `json:"attributes"`
	Suspended     bool              `json:"suspended"`
}

func showDatastore(s *sim.State, request namesDatastore) (any, error) {
	d, err := request.datastore(s.World)
	if err != nil {
		return nil, err
	}
	attributes := map[string]string{}
	for field, value := range d.Attributes {
		attributes[field.Name] = value
	}
	return Datastore{d.Ref, d.Name, d.URL, d.CapacityBytes, d.FreeBytes, attributes, d.Suspended()}, nil
}
