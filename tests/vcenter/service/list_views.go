package service

import (
	"slices"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// Volwarden and the CSI driver keep the tasks that they wait for in a list view.

func createListView(c *call, request *types.CreateListView) (any, error) {
	view := &mo.ListView{}
	view.Self = c.newSessionRef("ListView")
	c.addToList(view, request.Obj)
	return view.Self, c.keep(view)
}

// modifyListView returns the objects that it could not add.
func modifyListView(c *call, request *types.ModifyListView) (any, error) {
	view, err := kept[*mo.ListView](c, request.This)
	if err != nil {
		return nil, err
	}
	unresolved := c.addToList(view, request.Add)
	view.View = slices.DeleteFunc(view.View, func(ref reference) bool { return slices.Contains(request.Remove, ref) })
	c.tasks.announce()
	return unresolved, nil
}

func (c *call) addToList(view *mo.ListView, refs []reference) (unresolved []reference) {
	for _, ref := range refs {
		if !c.inventory.has(c, ref) {
			unresolved = append(unresolved, ref)
		} else if !slices.Contains(view.View, ref) {
			view.View = append(view.View, ref)
		}
	}
	return unresolved
}
