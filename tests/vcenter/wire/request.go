package wire

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/vmware/govmomi/vim25/types"
	"github.com/vmware/govmomi/vim25/xml"
)

const (
	envelopeNamespace = "http://schemas.xmlsoap.org/soap/envelope/"
	instanceNamespace = "http://www.w3.org/2001/XMLSchema-instance"
)

// Request is a SOAP envelope whose method is known, and whose arguments are not yet read.
type Request struct {
	Method    string
	Namespace string

	envelope []byte
}

// Open finds the method in an envelope.
func Open(envelope []byte) (Request, error) {
	_, start, err := openMethod(envelope)
	return Request{Method: start.Name.Local, Namespace: start.Name.Space, envelope: envelope}, err
}

// Decode reads the arguments into a new value of the given struct type, and returns a pointer to it. govmomi's
// decoder forgives what a real server does not, so the elements are first checked against the type. has says
// whether the server has an API version.
func (r Request) Decode(into reflect.Type, has func(version string) bool) (any, error) {
	decoder, start, err := openMethod(r.envelope)
	if err != nil {
		return nil, err
	}
	if err := (checker{decoder, has}).element(start, into); err != nil {
		return nil, err
	}
	if decoder, start, err = openMethod(r.envelope); err != nil {
		return nil, err
	}
	arguments := reflect.New(into).Interface()
	return arguments, decoder.DecodeElement(arguments, &start)
}

// SessionHeader is the session as the policy service is told of it. That service does not read the HTTP cookie.
func (r Request) SessionHeader() string {
	var envelope struct {
		Session string `xml:"Header>vcSessionCookie"`
	}
	_ = xml.Unmarshal(r.envelope, &envelope) // without it the call has no session
	return envelope.Session
}

// This returns the object that decoded arguments are addressed to.
func This(arguments any) types.ManagedObjectReference {
	return reflect.ValueOf(arguments).Elem().FieldByName("This").Interface().(types.ManagedObjectReference)
}

// openMethod returns a decoder that has just read the method's start tag.
func openMethod(envelope []byte) (*xml.Decoder, xml.StartElement, error) {
	decoder := xml.NewDecoder(bytes.NewReader(envelope))
	decoder.TypeFunc = types.TypeFunc()
	for inBody := false; ; {
		start, found, err := nextChild(decoder)
		switch {
		case err != nil:
			return nil, start, fmt.Errorf("reading the SOAP envelope: %w", err)
		case !found:
			return nil, start, errors.New("the SOAP envelope names no method")
		case inBody:
			return decoder, start, nil
		case start.Name.Space != envelopeNamespace:
			return nil, start, fmt.Errorf("<%s> is not part of a SOAP 1.1 envelope", start.Name.Local)
		case start.Name.Local == "Header":
			if err := decoder.Skip(); err != nil {
				return nil, start, fmt.Errorf("reading the SOAP header: %w", err)
			}
		default:
			inBody = start.Name.Local == "Body"
		}
	}
}

// nextChild reads on to the next start tag, or to the end of the current element.
func nextChild(decoder *xml.Decoder) (start xml.StartElement, found bool, err error) {
	for {
		token, err := decoder.Token()
		if err != nil {
			return start, false, err
		}
		switch token := token.(type) {
		case xml.StartElement:
			return token, true, nil
		case xml.EndElement:
			return start, false, nil
		}
	}
}
