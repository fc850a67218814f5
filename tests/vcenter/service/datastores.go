package service

import (
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// This file holds the calls on a datastore's space and its custom attributes.

func refreshDatastore(c *call, request *types.RefreshDatastore) (any, error) {
	datastore, err := c.World.DatastoreAt(request.This.Value)
	if err == nil {
		datastore.Refresh()
	}
	return nil, err
}

func addField(c *call, request *types.AddCustomFieldDef) (any, error) {
	field, err := c.World.DefineField(request.Name, request.MoType)
	if err != nil {
		return nil, err
	}
	return fieldDefinition(field), nil
}

func setField(c *call, request *types.SetField) (any, error) {
	datastore, err := c.World.DatastoreAt(request.Entity.Value)
	if err != nil {
		return nil, err
	}
	return nil, c.World.SetAttribute(datastore, request.Key, request.Value)
}

func fieldDefinition(field *model.Field) types.CustomFieldDef {
	return types.CustomFieldDef{Key: field.Key, Name: field.Name, Type: "string", ManagedObjectType: field.Kind}
}

func fieldManagerObject(world *model.World) *mo.CustomFieldsManager {
	object := &mo.CustomFieldsManager{Self: fieldManager}
	for _, field := range world.Fields {
		object.Field = append(object.Field, fieldDefinition(field))
	}
	return object
}

func customValues(world *model.World, datastore *model.Datastore) (values []types.BaseCustomFieldValue) {
	for _, field := range world.Fields {
		if value, isSet := datastore.Attributes[field]; isSet {
			values = append(values, &types.CustomFieldStringValue{CustomFieldValue: types.CustomFieldValue{Key: field.Key}, Value: value})
		}
	}
	return values
}
