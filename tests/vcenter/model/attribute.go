package model

import (
	"maps"
	"slices"
)

// suspended is the value that keeps the CSI driver off a datastore, in whichever custom attribute.
const suspended = "cns.vmware.com/datastoreSuspended"

// Field defines a custom attribute.
type Field struct {
	Key  int32
	Name string
	// Kind is the type of the objects that have it. Empty means all.
	Kind string
}

// DefineField adds a custom attribute.
func (w *World) DefineField(name, kind string) (*Field, error) {
	if name == "" {
		return nil, Invalid("name", "a custom attribute needs a name")
	}
	if w.Field(name, kind) != nil {
		return nil, Refuse("DuplicateName", name, "The name '%s' already exists.", name)
	}
	field := &Field{Key: int32(101 + len(w.Fields)), Name: name, Kind: kind}
	w.Fields = append(w.Fields, field)
	return field, nil
}

// Field finds the attribute of that name that objects of this type have, or returns nil.
func (w *World) Field(name, kind string) *Field {
	return find(w.Fields, func(f *Field) bool { return f.Name == name && (f.Kind == kind || f.Kind == "" || kind == "") })
}

// SetAttribute sets one custom attribute of a datastore. An empty value is a value like any other.
func (w *World) SetAttribute(datastore *Datastore, key int32, value string) error {
	field := find(w.Fields, func(f *Field) bool { return f.Key == key })
	if field == nil || field.Kind != "" && field.Kind != "Datastore" {
		return Invalid("key", "a datastore has no custom attribute %d", key)
	}
	datastore.Attributes[field] = value
	return nil
}

// Suspended says whether the CSI driver passes over the datastore.
func (d *Datastore) Suspended() bool {
	return slices.Contains(slices.Collect(maps.Values(d.Attributes)), suspended)
}

// Unsuspended is the datastore that the CSI driver would take: the named one, or else the first that it may.
func (w *World) Unsuspended(name string) (*Datastore, error) {
	if found := find(w.Datastores, func(d *Datastore) bool { return (name == "" || d.Name == name) && !d.Suspended() }); found != nil {
		return found, nil
	}
	return nil, Refuse("InvalidDatastore", name, "no datastore that the volume may go on is open to provisioning")
}
