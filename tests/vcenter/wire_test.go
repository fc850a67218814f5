package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

const (
	cnsThis     = `<_this type="CnsVolumeManager">cns-volume-manager</_this>`
	volumeOne   = `<volumeId><id>v1</id></volumeId>`
	toPlainDisk = `<unregisterSpec>` + volumeOne + `<targetVolumeType>LEGACY_DISK</targetVolumeType></unregisterSpec>`
)

// send posts a body that govmomi's client cannot express, and returns the reply.
func (v *vcenter) send(path, body string) string {
	envelope := `<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" ` +
		`xmlns:i="http://www.w3.org/2001/XMLSchema-instance"><s:Header/><s:Body>` + body + `</s:Body></s:Envelope>`
	request := must(http.NewRequestWithContext(v.Context(), http.MethodPost, "https://"+v.address()+path, strings.NewReader(envelope)))
	response := must(v.vim.Client.Client.Do(request))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func (v *vcenter) sendCNS(method, arguments string) string {
	return v.send("/vsanHealth", "<"+method+` xmlns="urn:vsan">`+cnsThis+arguments+"</"+method+">")
}

func (v *vcenter) contains(text string, parts ...string) {
	v.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			v.Fatalf("%q is not in %s", part, text)
		}
	}
}

func TestRequestsMustFollowTheSchema(t *testing.T) {
	v := startVCenter(t, "9.2")
	const ids, keep = `<volumeIds><id>v1</id></volumeIds>`, `<deleteDisk>false</deleteDisk>`
	v.contains(v.sendCNS("CnsDeleteVolume", ids+keep), `type="Task"`)
	for arguments, complaint := range map[string]string{
		keep + ids:               "&lt;volumeIds&gt; is missing or out of order",
		ids:                      "&lt;deleteDisk&gt; is missing",
		ids + keep + keep:        "cannot follow",
		ids + keep + `<force/>`:  "unexpected element &lt;force&gt;",
		`<volumeIds/>` + keep:    "&lt;id&gt; is missing",
		ids + `<deleteDisk>oops`: "syntax error",
	} {
		v.contains(v.sendCNS("CnsDeleteVolume", arguments), `xsi:type="InvalidRequest"`, complaint)
	}
	v.contains(v.sendCNS("CnsQueryVolume", `<filter/>`), "needs an xsi:type")
	v.contains(v.sendCNS("CnsQueryVolume", `<filter i:type="CnsQueryFilter"/>`), "<cursor>")
	v.contains(v.send("/sdk", `<CnsQueryPendingUnregisters xmlns="urn:vsan">`+cnsThis+`</CnsQueryPendingUnregisters>`), "ManagedObjectNotFound")
	v.contains(v.send("/sdk", ""), "names no method")
}

func TestTheTwoPhaseUnregisterLeavesARowUntilItIsAcknowledged(t *testing.T) {
	v := startVCenter(t, "9.2")
	path := v.newVolume("v1").Path
	v.do("pending/add", fields{"volumeId": "foreign"})
	v.contains(v.sendCNS("CnsUnregisterVolumeEx", toPlainDisk), `type="Task"`)
	v.equal([]any{v.disk("v1").InCNS, v.disk("v1").FCDID}, []any{false, ""})
	v.contains(v.sendCNS("CnsQueryPendingUnregisters", ""), "<id>foreign</id>", volumeOne+"<backingDiskPath>"+path+"</backingDiskPath></returnval>")

	v.contains(v.sendCNS("CnsAcknowledgeUnregister", `<volumeIds><id>v1</id></volumeIds><volumeIds><id>unknown</id></volumeIds>`), "Response")
	pending := ask[struct{ Pending []struct{ VolumeID string } }](v, "pending", nil).Pending
	v.equal([]any{len(pending), pending[0].VolumeID}, []any{1, "foreign"})
}

func TestProfile91HasOnePhaseAndKeepsAnIDOnlyThroughRegisterDisk(t *testing.T) {
	v := startVCenter(t, "9.1")
	v.contains(v.sendCNS("CnsQueryPendingUnregisters", ""), "InvalidRequest", "Unable to resolve WSDL method name")
	v.do("switches", fields{"methodNotFound": true})
	v.contains(v.sendCNS("CnsUnregisterVolumeEx", toPlainDisk), `xsi:type="MethodNotFound"`)

	path := strings.ReplaceAll(v.folderURL(v.newVolume("v1").Path), "&", "&amp;")
	v.contains(v.sendCNS("CnsUnregisterVolume", toPlainDisk), `type="Task"`)
	v.contains(v.send("/sdk", `<RegisterDisk xmlns="urn:vim25"><_this type="VcenterVStorageObjectManager">VStorageObjectManager</_this>`+
		`<path>`+path+`</path><id><id>v1</id></id></RegisterDisk>`), "<config><id><id>v1</id></id>")

	v.equal(v.register("v2", v.newPlainDisk("v2")).how, "ok")
	v.equal(v.disk("v2").FCDID == "v2", false)
}

func TestProfile80HasNoUnregisterAndNoNewerFields(t *testing.T) {
	v := startVCenter(t, "8.0")
	v.contains(v.sendCNS("CnsUnregisterVolume", toPlainDisk), "InvalidRequest")
	spec := `<attachSpecs>` + volumeOne + `<vm type="VirtualMachine">vm-1</vm>`
	v.contains(v.sendCNS("CnsAttachVolume", spec+`</attachSpecs>`), `type="Task"`)
	v.contains(v.sendCNS("CnsAttachVolume", spec+`<unitNumber>1</unitNumber></attachSpecs>`), "unexpected element &lt;unitNumber&gt;")
	v.contains(v.sendCNS("CnsAttachVolume", strings.Repeat(spec+`</attachSpecs>`, 2)), "InvalidArgument")
}

func TestDiskInfoListsAChainFromItsBase(t *testing.T) {
	v := startVCenter(t, "9.2")
	base, delta := v.unmergedDelta()
	reply := v.send("/sdk", `<QueryVirtualDiskInfo_Task xmlns="urn:internalvim25"><_this type="VirtualDiskManager">virtualDiskManager</_this><name>`+
		delta+`</name><datacenter type="Datacenter">datacenter-2</datacenter><includeParents>true</includeParents></QueryVirtualDiskInfo_Task>`)
	_, task, _ := strings.Cut(reply, `type="Task">`)
	task, _, _ = strings.Cut(task, "<")
	result := v.send("/sdk", `<RetrievePropertiesEx xmlns="urn:vim25"><_this type="PropertyCollector">propertyCollector</_this><specSet>`+
		`<propSet><type>Task</type><pathSet>info.result</pathSet></propSet><objectSet><obj type="Task">`+task+`</obj></objectSet>`+
		`</specSet><options/></RetrievePropertiesEx>`)
	v.contains(result, `"ArrayOfVirtualDiskInfo"><VirtualDiskInfo><unit><name>`+base+"<",
		delta+"</name></unit><diskType>delta</diskType><parent>"+base+"</parent>")
}
