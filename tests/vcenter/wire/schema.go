package wire

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/types"
	"github.com/vmware/govmomi/vim25/xml"
)

// cnsFieldVersions gives the first API version of the CNS fields that govmomi does not tag with one.
var cnsFieldVersions = map[string]string{
	"CnsVolumeCreateSpec.volumeId":              "9.1.0.0",
	"CnsVolumeCreateSpec.activeClusters":        "9.1.0.0",
	"CnsVolumeAttachDetachSpec.diskMode":        "9.1.0.0",
	"CnsVolumeAttachDetachSpec.sharing":         "9.1.0.0",
	"CnsVolumeAttachDetachSpec.controllerKey":   "9.1.0.0",
	"CnsVolumeAttachDetachSpec.unitNumber":      "9.1.0.0",
	"CnsVolumeAttachDetachSpec.backingTypeName": "9.1.0.0",
	"CnsVolumeAttachDetachSpec.volumeEncrypted": "9.1.0.0",
	"CnsSnapshotCreateSpec.snapshotId":          "9.1.0.0",
}

// field is a child element, as a govmomi struct declares it.
type field struct {
	name     string
	kind     reflect.Type
	required bool
	repeated bool
	since    string
}

var fieldCache sync.Map // reflect.Type to []field

// fieldsOf lists a type's child elements in wire order, those of its base types first.
func fieldsOf(kind reflect.Type) []field {
	if kind.Kind() != reflect.Struct || kind == reflect.TypeFor[time.Time]() {
		return nil
	}
	if cached, found := fieldCache.Load(kind); found {
		return cached.([]field)
	}
	var fields []field
	for _, declared := range reflect.VisibleFields(kind) {
		name, options, _ := strings.Cut(declared.Tag.Get("xml"), ",")
		if declared.Anonymous || name == "" || slices.Contains(strings.Split(options, ","), "attr") {
			continue
		}
		child := field{name: name, kind: declared.Type, required: !strings.Contains(options, "omitempty")}
		child.since = cmp.Or(declared.Tag.Get("vim"), cnsFieldVersions[kind.Name()+"."+name])
		if child.kind.Kind() == reflect.Slice {
			child.kind, child.repeated = child.kind.Elem(), true
		}
		if child.kind.Kind() == reflect.Pointer {
			child.kind, child.required = child.kind.Elem(), false
		}
		fields = append(fields, child)
	}
	fieldCache.Store(kind, fields)
	return fields
}

// checker refuses elements that are unknown, out of order, repeated, missing or newer than the server.
type checker struct {
	decoder *xml.Decoder
	has     func(version string) bool
}

func (c checker) element(start xml.StartElement, declared reflect.Type) error {
	kind, err := actualType(start, declared)
	if err != nil {
		return err
	}
	fields, last := fieldsOf(kind), -1
	for {
		child, found, err := nextChild(c.decoder)
		if err != nil {
			return err
		}
		if !found {
			return noneRequired(start, fields[last+1:])
		}
		at := slices.IndexFunc(fields, func(f field) bool { return f.name == child.Name.Local })
		switch {
		case at < 0 || !c.has(fields[at].since):
			return fmt.Errorf("unexpected element <%s> in <%s>", child.Name.Local, start.Name.Local)
		case at < last || at == last && !fields[at].repeated:
			return fmt.Errorf("element <%s> cannot follow <%s> in <%s>", child.Name.Local, fields[last].name, start.Name.Local)
		}
		if err := noneRequired(start, fields[min(last+1, at):at]); err != nil {
			return err
		}
		if err := c.element(child, fields[at].kind); err != nil {
			return err
		}
		last = at
	}
}

func noneRequired(parent xml.StartElement, skipped []field) error {
	if i := slices.IndexFunc(skipped, func(f field) bool { return f.required }); i >= 0 {
		return fmt.Errorf("required element <%s> is missing or out of order in <%s>", skipped[i].name, parent.Name.Local)
	}
	return nil
}

// actualType resolves the xsi:type of an element whose declared type has subtypes.
func actualType(start xml.StartElement, declared reflect.Type) (reflect.Type, error) {
	if declared.Kind() != reflect.Interface {
		return declared, nil
	}
	name := ""
	for _, attribute := range start.Attr {
		if attribute.Name == (xml.Name{Space: instanceNamespace, Local: "type"}) {
			name = attribute.Value
		}
	}
	kind, known := types.TypeFunc()(name)
	if !known && name != "" && declared.NumMethod() == 0 {
		return reflect.TypeFor[string](), nil // an xsd type, as the value of anything
	}
	if !known || !reflect.PointerTo(kind).Implements(declared) {
		return nil, fmt.Errorf("<%s> needs an xsi:type that is a %s, not %q",
			start.Name.Local, strings.TrimPrefix(declared.Name(), "Base"), name)
	}
	return kind, nil
}
