"""What a Location runs at one moment, and how that changes under running work.

version      one running version of one plugin, and the one way into its code
generation   the versions, records and hooks that serve together
replay       builds a generation from its versions' transforms
registry     publishes generations, and gives work its leases on them
hooks        the one loop that runs hooks
events       delivers events
work         counts what is running, and ends it when the Location closes
"""
