package model

import (
	"errors"
	"fmt"
)

// Fault is a refusal, named as vCenter would name it.
type Fault struct {
	Type    string `json:"type"`
	Message string `json:"message"`
	Cause   *Fault `json:"cause,omitempty"`
	// Subject is the id, path, reference or argument that the fault is about.
	Subject  string `json:"-"`
	Snapshot string `json:"-"`
}

// Refuse makes a fault of the given vim or CNS type.
func Refuse(faultType, subject, format string, args ...any) *Fault {
	return &Fault{Type: faultType, Subject: subject, Message: fmt.Sprintf(format, args...)}
}

// Invalid refuses the named argument.
func Invalid(argument, format string, args ...any) *Fault {
	return Refuse("InvalidArgument", argument, format, args...)
}

// AsFault returns the fault in err, treating any other error as a SystemError.
func AsFault(err error) *Fault {
	var fault *Fault
	if errors.As(err, &fault) {
		return fault
	}
	return Refuse("SystemError", "", "%v", err)
}

func (f *Fault) Error() string {
	if f.Cause != nil {
		return f.Message + ": " + f.Cause.Error()
	}
	return f.Message
}

// behindCNS hides a lower layer's fault behind CNS's generic one, as the real service does.
func behindCNS(cause error) *Fault {
	return &Fault{Type: "CnsFault", Message: "CNS: the VSLM task failed", Cause: AsFault(cause)}
}
