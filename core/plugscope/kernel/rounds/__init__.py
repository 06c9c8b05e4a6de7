"""From candidates to running plugins.

rounds     a Location's one writer, which runs a round at a time
round      builds the next generation aside, and publishes it in one step
plan       what a round aims at for each plugin, and which plugins stand or fall together
wiring     who provides each service, and the order in which that lets plugins start
outcomes   what a round made of each plugin
launcher   makes and starts one version
lineup     what is known of each plugin between rounds, and its status
"""
