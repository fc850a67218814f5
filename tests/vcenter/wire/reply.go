package wire

import (
	"bytes"
	"reflect"

	"github.com/vmware/govmomi/vim25/types"
	"github.com/vmware/govmomi/vim25/xml"

	"volwarden.io/vcenter/model"
)

// Subtypes is a result whose items each need their xsi:type.
type Subtypes []any

// Reply writes the envelope that answers a request. A nil value gives no returnval, and a slice gives one each.
func Reply(request Request, value any) ([]byte, error) {
	name := xml.Name{Space: request.Namespace, Local: request.Method + "Response"}
	if items, typed := value.(Subtypes); typed {
		return envelope(name, struct {
			Items []any `xml:"returnval,typeattr"`
		}{items})
	}
	return envelope(name, struct {
		Value any `xml:"returnval,omitempty"`
	}{value})
}

// FaultReply writes the envelope of a SOAP fault.
func FaultReply(fault *model.Fault) ([]byte, error) {
	type detail struct {
		Fault faultDetail
	}
	return envelope(xml.Name{Local: "soapenv:Fault"}, struct {
		Code   string `xml:"faultcode"`
		String string `xml:"faultstring"`
		Detail detail `xml:"detail"`
	}{"ServerFaultCode", fault.Message, detail{faultDetail{Localized(fault).Fault}}})
}

// faultDetail is written as <XFault xsi:type="X">.
type faultDetail struct {
	fault types.BaseMethodFault
}

func (d faultDetail) MarshalXML(encoder *xml.Encoder, _ xml.StartElement) error {
	name := reflect.TypeOf(d.fault).Elem().Name()
	return encoder.EncodeElement(d.fault, xml.StartElement{
		Name: xml.Name{Space: "urn:vim25", Local: name + "Fault"},
		Attr: []xml.Attr{{Name: xml.Name{Local: "xsi:type"}, Value: name}},
	})
}

func envelope(name xml.Name, content any) ([]byte, error) {
	out := bytes.NewBufferString(xml.Header + `<soapenv:Envelope xmlns:soapenv="` + envelopeNamespace +
		`" xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:xsi="` + instanceNamespace + `"><soapenv:Body>`)
	if err := xml.NewEncoder(out).EncodeElement(content, xml.StartElement{Name: name}); err != nil {
		return nil, err
	}
	out.WriteString("</soapenv:Body></soapenv:Envelope>")
	return out.Bytes(), nil
}
