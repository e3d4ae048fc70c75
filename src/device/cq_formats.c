/* Reading the lanes that have a format of their own, or are counted. */
