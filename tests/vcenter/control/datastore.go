package control

import (
	"cmp"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var datastoreRoutes = []Route{
	route("host/create", "add a host that has every datastore", createHost),
	route("datastore/create", "add a VMFS, vsan or VVOL datastore", createDatastore),
	datastoreRoute("datastore/set", "make a datastore accessible (true) or not (false)", setPaths),
	datastoreRoute("datastore/fill", "set how many percent of a datastore are used", fill),
	datastoreRoute("datastore/maintenance", "set a datastore's mode: normal, enteringMaintenance or inMaintenance", setMaintenance),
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
	Name string `json:"name" control:"required"`
}) (any, error) {
	host, err := s.World.CreateHost(request.Name)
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
