<returnval>
<objects><obj type="Datacenter">dc</obj><propSet><name>name</name><val>dc</val></propSet><propSet><name>parent</name><val type="Datacenter">dc</val></propSet><propSet><name>datastore</name><val><r type="Datastore">ds</r></val></propSet></objects>
</returnval>
