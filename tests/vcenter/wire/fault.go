package wire

import (
	"reflect"
	"strings"

	cns "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// CheckFault refuses a fault, or a cause, whose type is no vim or CNS fault.
func CheckFault(fault *model.Fault) error {
	for ; fault != nil; fault = fault.Cause {
		if newFault(fault.Type) == nil {
			return model.Invalid("fault", "%q is not the type of a vim or CNS fault", fault.Type)
		}
	}
	return nil
}

// Localized converts a fault that CheckFault passes, putting its subject in whichever field the type has for it.
func Localized(fault *model.Fault) *types.LocalizedMethodFault {
	if fault == nil {
		return nil
	}
	converted := newFault(fault.Type)
	converted.GetMethodFault().FaultCause = Localized(fault.Cause)
	kind, ref, _ := strings.Cut(fault.Subject, ":")
	object := types.ManagedObjectReference{Type: kind, Value: ref}
	for name, value := range map[string]any{
		"Reason":          fault.Message,
		"VolumeId":        cns.CnsVolumeId{Id: fault.Subject},
		"SnapshotId":      cns.CnsSnapshotId{Id: fault.Snapshot},
		"Name":            fault.Subject,
		"File":            fault.Subject,
		"DatastorePath":   fault.Subject,
		"InvalidProperty": fault.Subject,
		"PrivilegeId":     fault.Subject,
		"ExistingState":   types.VirtualMachinePowerState(fault.Subject),
		"Obj":             object,
		"Receiver":        object,
	} {
		field := reflect.ValueOf(converted).Elem().FieldByName(name)
		if field.IsValid() && field.Type() == reflect.TypeOf(value) {
			field.Set(reflect.ValueOf(value))
		}
	}
	return &types.LocalizedMethodFault{Fault: converted, LocalizedMessage: fault.Message}
}

func newFault(name string) types.BaseMethodFault {
	kind, known := types.TypeFunc()(name)
	if !known {
		return nil
	}
	fault, _ := reflect.New(kind).Interface().(types.BaseMethodFault)
	return fault
}
