package service

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/vmware/govmomi/simulator"
	vim "github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// maxObjectsPerPage is the server's own limit, which holds whatever the client asks for.
const maxObjectsPerPage = 100

func retrieveProperties(c *call, request *types.RetrievePropertiesEx) (operation, error) {
	var vms []string
	for _, spec := range request.SpecSet {
		for _, object := range spec.ObjectSet {
			vms = append(vms, c.vmOf(object.Obj)...)
		}
	}
	request.Options.MaxObjects = min(cmp.Or(request.Options.MaxObjects, maxObjectsPerPage), maxObjectsPerPage)
	return operation{vms: vms, run: func() (any, error) {
		result, err := c.collect(request)
		if err != nil {
			return nil, err
		}
		result.Objects = append(result.Objects, c.missingObjects(request)...)
		if len(result.Objects) == 0 {
			return nil, nil
		}
		return c.polished(result), nil
	}}, nil
}

func (c *call) collect(request *types.RetrievePropertiesEx) (*types.RetrieveResult, error) {
	reply := new(simulator.PropertyCollector).RetrievePropertiesEx(c.inventory.open(c), request).(*vim.RetrievePropertiesExBody)
	if reply.Fault() != nil {
		return nil, modelFault(reply.Fault())
	}
	return reply.Res.Returnval, nil
}

func continueRetrieveProperties(c *call, request *types.ContinueRetrievePropertiesEx) (any, error) {
	reply := new(simulator.PropertyCollector).ContinueRetrievePropertiesEx(c.inventory.open(c), request)
	if reply.Fault() != nil {
		return nil, model.Invalid("token", "the token is unknown or used up")
	}
	return c.polished(&reply.(*vim.ContinueRetrievePropertiesExBody).Res.Returnval), nil
}

// vmOf returns the VM that the object is or belongs to, if there is one.
func (c *call) vmOf(object reference) []string {
	switch object.Type {
	case vmType:
		return []string{object.Value}
	case vmSnapshot:
		if snapshot, err := c.World.Snapshot(object.Value); err == nil {
			return []string{snapshot.VM.Ref}
		}
	}
	return nil
}

// missingObjects reports, for a client that asked for that, the objects that govmomi's collector skips silently.
func (c *call) missingObjects(request *types.RetrievePropertiesEx) []types.ObjectContent {
	var missing []types.ObjectContent
	for _, spec := range request.SpecSet {
		for _, object := range spec.ObjectSet {
			if !c.inventory.has(c, object.Obj) {
				fault := types.LocalizedMethodFault{Fault: &types.ManagedObjectNotFound{Obj: object.Obj}}
				missing = append(missing, types.ObjectContent{Obj: object.Obj, MissingSet: []types.MissingProperty{{Fault: fault}}})
			}
		}
	}
	return missing
}

// polished puts in the results of tasks, and leaves out unset properties.
func (c *call) polished(result *types.RetrieveResult) *types.RetrieveResult {
	for i := range result.Objects {
		object := &result.Objects[i]
		if task := c.tasks.byRef[object.Obj]; task != nil {
			for j := range object.PropSet {
				task.fillResult(&object.PropSet[j], c.speaksVsan)
			}
		}
		object.PropSet = slices.DeleteFunc(object.PropSet, func(p types.DynamicProperty) bool { return p.Val == nil })
	}
	return result
}

func createContainerView(c *call, request *types.CreateContainerView) (any, error) {
	ctx := c.inventory.open(c)
	if ctx.Session == nil {
		return nil, notAuthenticated()
	}
	reply := ctx.Map.ViewManager().CreateContainerView(ctx, request).(*vim.CreateContainerViewBody)
	if reply.Fault() != nil {
		return nil, modelFault(reply.Fault())
	}
	return reply.Res.Returnval, nil
}

func destroyView(c *call, request *types.DestroyView) (any, error) {
	view, err := kept[*simulator.ContainerView](c, request.This)
	if err != nil {
		return nil, c.discard(request.This)
	}
	view.DestroyView(c.inventory.open(c), request)
	return nil, nil
}

func findByUUID(c *call, request *types.FindByUuid) (operation, error) {
	return c.searchVMs(types.FindAllByUuidRequestType(*request), func(found []reference) any { return found[0] })
}

func findAllByUUID(c *call, request *types.FindAllByUuid) (operation, error) {
	return c.searchVMs(types.FindAllByUuidRequestType(*request), func(found []reference) any { return found })
}

// searchVMs answers with nothing, or with what pick makes of the VMs that have the UUID.
func (c *call) searchVMs(request types.FindAllByUuidRequestType, pick func([]reference) any) (operation, error) {
	find := func() (found []reference) {
		for _, vm := range c.World.VMsByUUID(request.Uuid, request.InstanceUuid != nil && *request.InstanceUuid) {
			found = append(found, vmRef(vm.Ref))
		}
		return found
	}
	search := operation{run: func() (any, error) {
		if found := find(); len(found) > 0 && request.VmSearch {
			return pick(found), nil
		}
		return nil, nil
	}}
	for _, vm := range find() {
		search.vms = append(search.vms, vm.Value)
	}
	return search, checkDatacenter(request.Datacenter)
}

func checkDatacenter(ref *reference) error {
	if ref != nil && *ref != datacenter {
		return model.NoSuchObject(ref.Type, ref.Value)
	}
	return nil
}

// modelFault converts a fault of govmomi's collector or view manager.
func modelFault(fault *soap.Fault) error {
	switch detail := fault.VimFault().(type) {
	case *types.ManagedObjectNotFound:
		return model.NoSuchObject(detail.Obj.Type, detail.Obj.Value)
	case *types.InvalidArgument:
		return model.Invalid(detail.InvalidProperty, "a specified parameter was not correct: %s", detail.InvalidProperty)
	default:
		return model.Refuse(reflect.TypeOf(detail).Elem().Name(), "", "%s", fault.String)
	}
}
