#!/bin/sh
# For verbatim cluster --hosts 3, which ends the replicas when the client has ended.
store=${1:-./store}

verbatim on h2 -- "$store" replica &
verbatim on h3 -- "$store" replica &
# The client would try again, but its first error would be a refused connection.
sleep 0.2
"$store" client h2 h3
