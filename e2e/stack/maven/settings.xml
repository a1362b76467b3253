<!-- Some poms name repositories of their own. Everything needed is in Maven Central. -->
<settings>
  <mirrors>
    <mirror>
      <id>central-only</id>
      <mirrorOf>*,!central</mirrorOf>
      <url>file:///blocked</url>
      <blocked>true</blocked>
    </mirror>
  </mirrors>
</settings>
