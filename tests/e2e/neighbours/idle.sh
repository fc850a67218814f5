#!/bin/sh
# Stands where a real program would: says which credentials it was given, and does nothing.
echo "$KUBECONFIG"
exec sleep 86400
